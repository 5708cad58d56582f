#include "daemon/lease/environment.h"

#include "tests/support/testing.h"

namespace shuffled::lease {
namespace {

using Indices = std::vector<std::uint32_t>;

std::vector<Device> four_gpus() {
  std::vector<Device> gpus;
  for (const std::string uuid : {"GPU-aa11", "GPU-aa22", "GPU-cc33", "GPU-dd44"}) {
    gpus.push_back({.resource = "gpu", .id = uuid, .index = gpus.size(), .uuid = uuid});
  }
  return gpus;
}

Indices seen(const Environment& caller) {
  const std::vector<Device> gpus = four_gpus();
  Indices indices;
  for (const Device* gpu : visible_gpus(caller, gpus).gpus) indices.push_back(gpu - gpus.data());
  return indices;
}

TEST_CASE("CUDA_VISIBLE_DEVICES is read as CUDA reads it") {
  const auto with = [](const std::string& list) { return seen({{"CUDA_VISIBLE_DEVICES", list}}); };
  CHECK(seen({}) == Indices{0, 1, 2, 3});
  CHECK(with("").empty());
  CHECK(with("3, 1") == Indices{3, 1});
  CHECK(with("0,2,-1,1") == Indices{0, 2});
  CHECK(with("GPU-dd44,GPU-c") == Indices{3, 2});
  CHECK(with("GPU-aa,3").empty());
}

TEST_CASE("a container and a Slurm job see their own GPUs, however those are numbered") {
  CHECK(seen({{"NVIDIA_VISIBLE_DEVICES", "all"}}) == Indices{0, 1, 2, 3});
  CHECK(seen({{"NVIDIA_VISIBLE_DEVICES", "none"}}).empty());
  CHECK(seen({{"NVIDIA_VISIBLE_DEVICES", "GPU-dd44,1"}}) == Indices{1, 3});
  CHECK(seen({{"NVIDIA_VISIBLE_DEVICES", "1,3"}, {"CUDA_VISIBLE_DEVICES", "1"}}) == Indices{3});
  CHECK(seen({{"SLURM_JOB_GPUS", "2,3"}, {"CUDA_VISIBLE_DEVICES", "0,1"}}) == Indices{2, 3});
  CHECK(seen({{"SLURM_JOB_GPUS", "2,3"}, {"CUDA_VISIBLE_DEVICES", "2,3"}}) == Indices{2, 3});
}

TEST_CASE("a GPU is named by its UUID wherever its number could mislead") {
  std::vector<Device> gpus = four_gpus();
  const Lease lease{.wants = {{"gpu", kWhole}}, .claims = {{"gpu", "GPU-cc33", kWhole}}};
  const auto name = [&](const Environment& caller) {
    return environment_for(lease, visible_gpus(caller, gpus), gpus).at("CUDA_VISIBLE_DEVICES");
  };
  CHECK(name({}) == "2");
  CHECK(name({{"CUDA_VISIBLE_DEVICES", "2,3"}}) == "2");
  CHECK(name({{"NVIDIA_VISIBLE_DEVICES", "2,3"}}) == "GPU-cc33");
  gpus[0].withheld = "it is lost";
  CHECK(name({}) == "GPU-cc33");
}

}  // namespace
}  // namespace shuffled::lease
