package org.apache.spark.shuffle.shuffled;

import io.shuffled.v1.Location;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** The daemons that an app has used, as the driver knows them. */
final class Nodes {
  private enum State {
    WELL,
    /** It has failed to answer. Only its inquiry waits for it. */
    IN_DOUBT,
    /** Nothing is sent to it, unless an executor finds it again. */
    LOST
  }

  private static final class Node {
    State state = State.WELL;
    final BitSet missedRemovals = new BitSet();
  }

  private final Map<Location, Node> nodes = new HashMap<>();
  private Duration idleTimeout;

  /** An executor has just heard from it. */
  synchronized void add(Location location, Duration itsIdleTimeout) {
    Node node = nodeAt(location);
    node.state = node.state == State.LOST ? State.WELL : node.state;
    if (!itsIdleTimeout.isZero()
        && (idleTimeout == null || itsIdleTimeout.compareTo(idleTimeout) < 0)) {
      idleTimeout = itsIdleTimeout;
    }
  }

  synchronized void setInDoubt(Location location, boolean isInDoubt) {
    Node node = nodeAt(location);
    if (node.state != State.LOST) {
      node.state = isInDoubt ? State.IN_DOUBT : State.WELL;
    }
  }

  /** Returns false if it was lost already. */
  synchronized boolean forget(Location location) {
    boolean wasLost = isLost(location);
    nodeAt(location).state = State.LOST;
    return !wasLost;
  }

  synchronized boolean isLost(Location location) {
    return nodeAt(location).state == State.LOST;
  }

  synchronized List<Location> well() {
    return nodes.keySet().stream()
        .filter(location -> nodes.get(location).state == State.WELL)
        .collect(Collectors.toList());
  }

  synchronized List<Location> notLost() {
    return nodes.keySet().stream().filter(at -> !isLost(at)).collect(Collectors.toList());
  }

  /** The shortest of any daemon, unless none ever lets the app expire. */
  synchronized Optional<Duration> idleTimeout() {
    return Optional.ofNullable(idleTimeout);
  }

  /** Every daemon but those in {@code reached} has missed it. */
  synchronized void noteRemoval(int shuffleId, Collection<Location> reached) {
    Set<Location> done = new HashSet<>(reached);
    nodes.forEach((at, node) -> node.missedRemovals.set(shuffleId, !done.contains(at)));
  }

  synchronized void noteLateRemoval(int shuffleId, Collection<Location> reached) {
    reached.forEach(at -> nodeAt(at).missedRemovals.clear(shuffleId));
  }

  /** For each shuffle, which of these daemons may still hold it. */
  synchronized Map<Integer, List<Location>> missedRemovals(Collection<Location> among) {
    Map<Integer, List<Location>> missed = new TreeMap<>();
    for (Location at : among) {
      nodeAt(at).missedRemovals.stream()
          .forEach(id -> missed.computeIfAbsent(id, none -> new ArrayList<>()).add(at));
    }
    return missed;
  }

  private Node nodeAt(Location location) {
    return nodes.computeIfAbsent(location, unknown -> new Node());
  }
}
