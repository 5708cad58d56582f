// What clients do. Each blocks, and holds every answer against the model.
#pragma once

#include "tests/sim/cluster.h"

namespace shuffled::sim {

void publish(Cluster& cluster, Attempt& attempt);
// All of one shuffle, and in any order.
void fetch(Cluster& cluster, std::vector<const Attempt*> attempts);
void remove(Cluster& cluster, ModelShuffle& shuffle);

// Another user tries to read and remove what is not its own.
void intrude(Cluster& cluster, const Attempt& victim);
void send_nonsense(Cluster& cluster);
inline Tenant intruder() { return {2000, "etl"}; }

}  // namespace shuffled::sim
