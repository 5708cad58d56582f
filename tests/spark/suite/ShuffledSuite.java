import java.util.ArrayList;
import java.util.List;
import org.apache.spark.ShuffleSuite;
import org.scalatest.tools.Runner;
import scala.collection.Iterator;

/** Spark's own suite for shuffle managers, with the settings in this JVM's properties. */
public class ShuffledSuite extends ShuffleSuite {
  @Override
  public void beforeAll() {
    super.beforeAll();
    for (String name : System.getProperties().stringPropertyNames()) {
      if (name.startsWith("spark.")) {
        conf().set(name, System.getProperty(name));
      }
    }
  }

  /** Takes a directory for the report, and then parts of the names of the tests to leave out. */
  public static void main(String[] arguments) {
    List<String> excluded = List.of(arguments).subList(1, arguments.length);
    List<String> options =
        new ArrayList<>(List.of("-oWF", "-u", arguments[0], "-s", "ShuffledSuite"));
    for (Iterator<String> names = new ShuffledSuite().testNames().iterator(); names.hasNext(); ) {
      String name = names.next();
      if (excluded.stream().noneMatch(name::contains)) {
        options.addAll(List.of("-t", name));
      }
    }
    Runner.main(options.toArray(new String[0]));
  }
}
