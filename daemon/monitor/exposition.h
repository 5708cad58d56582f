// Collects metrics for one scrape. Their values live in the daemon's own counters.
#pragma once

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>
#include <list>
#include <string>
#include <vector>

#include "common/text.h"
#include "daemon/base/stage.h"

namespace shuffled::monitor {

class Family {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;
  using Type = prometheus::MetricType;

  explicit Family(prometheus::MetricFamily& family) : family_(family) {}

  template <typename Number>
    requires std::convertible_to<const Number&, double>
  Family& add(const Number& value, Labels labels = {}) {
    prometheus::ClientMetric& metric = next(std::move(labels));
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    return *this;
  }

  // For a histogram, or a summary with no quantiles.
  Family& add(const Latencies& latencies, Labels labels) {
    prometheus::ClientMetric& metric = next(std::move(labels));
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < latencies.counts.size(); ++i) {
      count += latencies.counts[i];
      metric.histogram.bucket.push_back({count, i < Latencies::kUpperSeconds.size()
                                                    ? Latencies::kUpperSeconds[i]
                                                    : std::numeric_limits<double>::infinity()});
    }
    metric.summary.sample_count = metric.histogram.sample_count = count;
    metric.summary.sample_sum = metric.histogram.sample_sum =
        static_cast<double>(latencies.nanoseconds) / 1e9;
    return *this;
  }

 private:
  prometheus::ClientMetric& next(Labels labels) {
    for (auto& label : labels) label.value = printable(label.value);
    return family_.metric.emplace_back(std::move(labels));
  }

  prometheus::MetricFamily& family_;
};

class Exposition {
 public:
  Family family(Family::Type type, std::string name, std::string help) {
    return Family(families_.emplace_back(std::move(name), std::move(help), type));
  }
  Family gauge(std::string name, std::string help) {
    return family(Family::Type::Gauge, std::move(name), std::move(help));
  }
  Family counter(std::string name, std::string help) {
    return family(Family::Type::Counter, std::move(name), std::move(help));
  }

  std::string text() const {
    return prometheus::TextSerializer().Serialize({families_.begin(), families_.end()});
  }

 private:
  std::list<prometheus::MetricFamily> families_;
};

}  // namespace shuffled::monitor
