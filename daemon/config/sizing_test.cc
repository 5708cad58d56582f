#include "daemon/base/cgroups.h"
#include "daemon/config/config.h"
#include "tests/support/testing.h"

namespace shuffled::testing {
namespace {

constexpr Capacity kLargeNode{
    .cores = 48, .ram = 256 * kGiB, .descriptors = 1 << 20, .mappings = 1 << 20};

Config sized_to(const Capacity& machine, const std::vector<Override>& overrides = {}) {
  return must(load_config(std::nullopt, overrides, "/", machine));
}

// As Linux lays cgroups out.
struct Cgroups {
  void put(const std::string& path, std::string_view content) const {
    std::filesystem::create_directories((root / path).parent_path());
    write_file(root / path, content);
  }
  Capacity capacity() const { return Capacity::current(root / ""); }

  TempDirectory root;
};

}  // namespace

TEST_CASE("a large node gets more of everything than a small one") {
  const Config large = sized_to(kLargeNode);
  CHECK(large.memory == 4 * kGiB);
  CHECK(large.batch_size == 8 * kMiB);
  CHECK(large.workers == 6);
  CHECK(large.disk_threads == 24);
  CHECK(large.max_mappings == 16384);
  CHECK(large.most_clients == 8192);
  CHECK(large.most_peers == 65536);

  const Config small = sized_to({.cores = 2, .ram = kGiB, .descriptors = 4096, .mappings = 65530});
  CHECK(small.memory == 128 * kMiB);
  CHECK(small.batch_size == 4 * kMiB);
  CHECK(small.workers == 2);
  CHECK(small.disk_threads == 4);
  CHECK(small.max_mappings == 4096);
  CHECK(small.most_clients == 2048);
  CHECK(small.most_user_clients == 1024);
  CHECK(small.most_peers == 8192);
}

TEST_CASE("the budget stays within half of a container's limit, unless it is given") {
  Capacity container = kLargeNode;
  container.memory_limit = 3 * kGiB;
  CHECK(sized_to(container).memory == kGiB);
  CHECK(sized_to(container, {{"--memory", "memory", {"2g"}}}).memory == 2 * kGiB);
  container.memory_limit = 100 * kMiB;
  CHECK(sized_to(container).memory == 32 * kMiB);
}

TEST_CASE("what is derived follows the settings that are given, and overrides none") {
  const Config config = sized_to(kLargeNode, {{"", "data_dirs", {"a,b,c,d,e,f,g,h,i,j,k,l,m,n"}},
                                              {"", "Workers", {"31"}},
                                              {"", "memory", {"64m"}},
                                              {"", "limits.clients", {"20000"}}});
  CHECK(config.workers == 31);
  CHECK(config.most_clients == 20000);
  CHECK(config.disk_threads == 28);
  CHECK(config.most_peers == 16384);
  CHECK(config.batch_size == 2 * kMiB);
}

TEST_CASE_METHOD(Cgroups, "the lowest limit on the way to a version 2 cgroup counts") {
  put("proc/self/cgroup", "0::/pods/a:b/daemon\n");
  put("sys/fs/cgroup/pods/a:b/daemon/memory.max", "max\n");
  put("sys/fs/cgroup/pods/a:b/daemon/cpu.max", "max 100000\n");
  CHECK(capacity().memory_limit == SIZE_MAX);
  put("sys/fs/cgroup/pods/memory.max", "3000\n");
  put("sys/fs/cgroup/pods/a:b/memory.high", "2000\n");
  put("sys/fs/cgroup/pods/a:b/cpu.max", "50000 100000\n");
  put("sys/fs/cgroup/other/memory.max", "1000\n");
  CHECK(capacity().memory_limit == 2000);
  CHECK(capacity().cores == 1);
}

TEST_CASE_METHOD(Cgroups,
                 "the page cache has the room that other memory leaves under every limit") {
  put("proc/meminfo", "MemTotal:       900 kB\nMemFree:  1 kB\nMemAvailable:    500 kB\n");
  CHECK(page_cache_room(root / "") == 500 * kKiB);
  put("proc/self/cgroup", "5:memory:/job\n0::/pod\n");
  put("sys/fs/cgroup/pod/memory.max", "9000\n");
  put("sys/fs/cgroup/pod/memory.current", "8000\n");
  put("sys/fs/cgroup/pod/memory.stat", "file 5000\ninactive_file 1000\nactive_file 2000\n");
  CHECK(page_cache_room(root / "") == 4000);
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "3000\n");
  put("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "2500\n");
  put("sys/fs/cgroup/memory/job/memory.stat", "active_file 1\ntotal_active_file 700\n");
  CHECK(page_cache_room(root / "") == 1200);
}

TEST_CASE_METHOD(Cgroups, "a version 1 container sees its own cgroup as the root") {
  put("proc/self/cgroup", "5:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/\n");
  put("proc/sys/vm/max_map_count", "262144\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  CHECK(capacity().memory_limit == 4000);
  CHECK(capacity().cores == 1);
  CHECK(capacity().mappings == 262144);
}

}  // namespace shuffled::testing
