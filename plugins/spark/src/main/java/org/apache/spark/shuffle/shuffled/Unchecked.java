package org.apache.spark.shuffle.shuffled;

/** Scala's interfaces declare no exceptions, and Spark must see each as the type that it is. */
final class Unchecked {
  private Unchecked() {}

  /** Never returns. It has a result so that callers can write {@code throw}. */
  @SuppressWarnings("unchecked")
  static <T extends Throwable> AssertionError raise(Throwable failure) throws T {
    throw (T) failure;
  }
}
