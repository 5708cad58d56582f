package org.apache.spark.shuffle.shuffled;

import io.shuffled.client.LeaseRequest;
import io.shuffled.client.ShuffledClient;
import io.shuffled.client.ShuffledException;
import io.shuffled.v1.ErrorCode;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkException;
import org.apache.spark.api.resource.ResourceDiscoveryPlugin;
import org.apache.spark.resource.ResourceInformation;
import org.apache.spark.resource.ResourceRequest;

/**
 * The class for {@code spark.resources.discoveryPlugin}. It leases the devices of a worker, an
 * executor or a driver. Spark never gives them back, so the lease ends with the JVM.
 */
public final class ShuffledDiscovery implements ResourceDiscoveryPlugin {
  // A JVM that starts one app after another gets the same devices again.
  private static final Map<String, ResourceInformation> LEASED = new HashMap<>();

  @Override
  public Optional<ResourceInformation> discoverResource(ResourceRequest request, SparkConf conf) {
    String name = request.id().resourceName();
    String what = request.amount() + " " + name + " for " + request.id().componentName();
    synchronized (LEASED) {
      try {
        if (!LEASED.containsKey(what)) {
          LEASED.put(what, lease(request, new Settings(conf)));
        }
        return Optional.of(LEASED.get(what));
      } catch (IOException failure) {
        if (isUnknownResource(failure) && request.discoveryScript().isPresent()) {
          return Optional.empty();
        }
        throw Unchecked.raise(
            new SparkException(
                "shuffled: cannot lease " + what + ": " + failure.getMessage(), failure));
      }
    }
  }

  private static ResourceInformation lease(ResourceRequest request, Settings settings)
      throws IOException {
    String name = request.id().resourceName();
    LeaseRequest wanted =
        new LeaseRequest()
            .want(name, request.amount())
            .waitFor(settings.leaseTimeout)
            .label(request.id().componentName());
    try (ShuffledClient client = ShuffledClient.create(settings.client)) {
      // Spark's users read a GPU's address as CUDA's number for it.
      String[] addresses =
          client.acquire(wanted).devices().stream()
              .map(device -> device.hasOrdinal() ? "" + device.getOrdinal() : device.getId())
              .toArray(String[]::new);
      return new ResourceInformation(name, addresses);
    }
  }

  private static boolean isUnknownResource(IOException failure) {
    return failure instanceof ShuffledException
        && ((ShuffledException) failure).code() == ErrorCode.ERROR_CODE_NOT_FOUND;
  }
}
