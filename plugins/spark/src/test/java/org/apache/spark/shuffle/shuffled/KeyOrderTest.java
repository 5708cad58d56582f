package org.apache.spark.shuffle.shuffled;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import scala.Product2;
import scala.Tuple2;

class KeyOrderTest {
  private final Random random = new Random(1);

  private byte[] bytes(int length) {
    byte[] bytes = new byte[length];
    random.nextBytes(bytes);
    return bytes;
  }

  private static <K> List<Product2<K, Integer>> records(int count, Supplier<K> keys) {
    List<Product2<K, Integer>> records = new ArrayList<>();
    while (records.size() < count) {
      records.add(new Tuple2<>(keys.get(), records.size()));
    }
    return records;
  }

  private static <K> void assertSortsStably(Supplier<K> keys, Comparator<K> order) {
    for (int count : new int[] {0, 1, 2, 64, 3000}) {
      List<Product2<K, Integer>> records = records(count, keys);
      List<Product2<K, Integer>> sorted = new ArrayList<>(KeyOrder.sort(records, order));
      records.sort(Comparator.comparing(Product2::_1, order));
      assertEquals(records, sorted);
    }
  }

  @Test
  void theResultIsThatOfAStableSortWhateverTheOrdering() {
    assertSortsStably(() -> bytes(random.nextInt(12)), Arrays::compareUnsigned);
    assertSortsStably(() -> bytes(random.nextInt(3)), Arrays::compare);
    assertSortsStably(() -> bytes(random.nextInt(12)), Comparator.comparing(key -> key.length));
    assertSortsStably(random::nextLong, Comparator.<Long>naturalOrder());
    assertSortsStably(() -> random.nextInt(50) - 25, Comparator.<Integer>reverseOrder());
    assertSortsStably(random::nextInt, Comparator.<Integer, Integer>comparing(key -> key % 7));
    assertSortsStably(
        () -> random.nextBoolean() ? null : "k" + random.nextInt(99),
        Comparator.nullsLast(Comparator.<String>naturalOrder()));
  }

  @Test
  void theUsualOrderingIsAskedOnceForEachRecord() {
    AtomicInteger asked = new AtomicInteger();
    KeyOrder.sort(
        records(3000, () -> bytes(10)),
        (left, right) -> {
          asked.incrementAndGet();
          return Arrays.compareUnsigned(left, right);
        });
    assertTrue(asked.get() < 3000, asked + " comparisons");
  }
}
