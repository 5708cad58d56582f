package org.apache.spark.shuffle.shuffled;

import java.math.BigDecimal;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads durations as Spark does, and also as the daemon does: {@code 1h30m}, or {@code 1.5h}. */
final class Durations {
  private static final Pattern TERM = Pattern.compile("\\G(\\d+(?:\\.\\d+)?)\\s*([a-z]+)\\s*");
  private static final Map<String, Duration> UNITS =
      Map.of(
          "us", Duration.ofNanos(1000),
          "ms", Duration.ofMillis(1),
          "s", Duration.ofSeconds(1),
          "m", Duration.ofMinutes(1),
          "min", Duration.ofMinutes(1),
          "h", Duration.ofHours(1),
          "d", Duration.ofDays(1));
  private static final Duration LONGEST = Duration.ofSeconds(Integer.MAX_VALUE);

  private Durations() {}

  /** A bare number is seconds. */
  static Duration parse(String written) {
    String text = written.trim().toLowerCase(Locale.ROOT).replaceFirst("^[\\d.]+$", "$0s");
    Matcher term = TERM.matcher(text);
    BigDecimal nanos = BigDecimal.ZERO;
    int end = 0;
    for (; term.find() && UNITS.containsKey(term.group(2)); end = term.end()) {
      BigDecimal unit = BigDecimal.valueOf(UNITS.get(term.group(2)).toNanos());
      nanos = nanos.add(new BigDecimal(term.group(1)).multiply(unit));
    }
    if (end == 0 || end < text.length()) {
      throw new IllegalArgumentException("write a time such as 500ms, 30s, 10min or 1h30m");
    }
    if (nanos.compareTo(BigDecimal.valueOf(LONGEST.toNanos())) > 0) {
      throw new IllegalArgumentException("it is over " + LONGEST.getSeconds() + " seconds");
    }
    return Duration.ofNanos(nanos.longValue());
  }
}
