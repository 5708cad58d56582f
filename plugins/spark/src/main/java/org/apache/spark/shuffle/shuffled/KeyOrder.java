package org.apache.spark.shuffle.shuffled;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Queue;
import scala.Product2;

/**
 * A stable sort by key. It first sorts numbers that stand for the keys' beginnings, which is cheap.
 * The ordering has the last word, but needs only one pass if it is the usual one or its reverse.
 */
final class KeyOrder {
  private KeyOrder() {}

  private static final class Entry<K, V> {
    final Product2<K, V> record;
    final int position;

    Entry(Product2<K, V> record, int position) {
      this.record = record;
      this.position = position;
    }
  }

  static <K, V> Queue<Product2<K, V>> sort(List<Product2<K, V>> records, Comparator<K> order) {
    int positionBits = Integer.SIZE - Integer.numberOfLeadingZeros(records.size());
    long[] guess = guessOrder(records, positionBits);
    @SuppressWarnings("unchecked")
    Entry<K, V>[] entries = (Entry<K, V>[]) new Entry<?, ?>[guess.length];
    for (int at = 0; at < guess.length; at++) {
      int position = (int) (guess[at] & ((1L << positionBits) - 1));
      entries[at] = new Entry<>(records.get(position), position);
    }
    Arrays.sort(
        entries,
        (left, right) -> {
          int byKey = order.compare(left.record._1(), right.record._1());
          return byKey != 0 ? byKey : left.position - right.position;
        });
    Queue<Product2<K, V>> sorted = new ArrayDeque<>(entries.length);
    for (Entry<K, V> entry : entries) {
      sorted.add(entry.record);
    }
    return sorted;
  }

  // Each number has the highest bits in which the keys' beginnings differ, and then a position.
  private static long[] guessOrder(List<? extends Product2<?, ?>> records, int positionBits) {
    long[] numbers = new long[records.size()];
    long least = Long.MAX_VALUE;
    long most = Long.MIN_VALUE;
    for (int position = 0; position < numbers.length; position++) {
      numbers[position] = beginningOf(records.get(position)._1());
      least = Math.min(least, numbers[position]);
      most = Math.max(most, numbers[position]);
    }
    int keyBits = Long.SIZE - Long.numberOfLeadingZeros(most - least);
    int dropped = Math.max(0, keyBits + positionBits - (Long.SIZE - 1));
    for (int position = 0; position < numbers.length; position++) {
      numbers[position] = (numbers[position] - least) >>> dropped << positionBits | position;
    }
    return sorted(numbers, keyBits - dropped, positionBits);
  }

  // Deals them out by their highest bits. If those are spread evenly, little is left to compare.
  private static long[] sorted(long[] numbers, int shift, int bucketBits) {
    int[] places = new int[(1 << bucketBits) + 1];
    for (long number : numbers) {
      places[(int) (number >>> shift) + 1]++;
    }
    for (int bucket = 1; bucket < places.length; bucket++) {
      places[bucket] += places[bucket - 1];
    }
    long[] dealt = new long[numbers.length];
    for (long number : numbers) {
      dealt[places[(int) (number >>> shift)]++] = number;
    }
    int start = 0;
    for (int end : places) {
      if (end - start > 1) {
        Arrays.sort(dealt, start, end);
      }
      start = end;
    }
    return dealt;
  }

  // Keys of other types keep the order in which they came.
  private static long beginningOf(Object key) {
    if (key instanceof Long || key instanceof Integer) {
      return ((Number) key).longValue();
    }
    long bits = 0;
    if (key instanceof byte[]) {
      byte[] bytes = (byte[]) key;
      for (int at = 0; at < Long.BYTES; at++) {
        bits = bits << Byte.SIZE | (at < bytes.length ? bytes[at] & 0xff : 0);
      }
    }
    return bits ^ Long.MIN_VALUE;
  }
}
