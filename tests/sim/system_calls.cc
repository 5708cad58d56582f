#include "tests/sim/system_calls.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>

#include "tests/sim/disk.h"

// BUILD.bazel lists the same calls for the linker.
extern "C" {
decltype(::close) __real_close;
decltype(::fcntl) __real_fcntl;
decltype(::ftruncate) __real_ftruncate;
decltype(::mmap) __real_mmap;
decltype(::munmap) __real_munmap;
decltype(::pipe2) __real_pipe2;
decltype(::pwrite) __real_pwrite;
decltype(::read) __real_read;
decltype(::rename) __real_rename;
decltype(::unlink) __real_unlink;
decltype(::write) __real_write;
}

namespace shuffled::sim {
namespace {

constexpr std::size_t kPage = 4 * kKiB;

struct OpenFile {
  const Process* process;
  // Null for a pipe, or a file of /proc.
  Disk* disk = nullptr;
  std::string path;
  // Null for a directory.
  std::shared_ptr<Disk::File> file;
};

// Never destroyed, since closing a file looks here.
[[clang::no_destroy]] std::map<int, OpenFile> open_files;
[[clang::no_destroy]] std::map<void*, const Process*> file_mappings;

bool is_simulated() {
  return scheduler != nullptr && scheduler->current() != nullptr && Unsimulated::depth == 0;
}

Disk* disk_at(const char* path) { return is_simulated() ? Disk::of(path) : nullptr; }

Disk* disk_of(int descriptor) {
  const auto found = open_files.find(descriptor);
  return is_simulated() && found != open_files.end() ? found->second.disk : nullptr;
}

int refuse(int number) {
  errno = number;
  return -1;
}

bool fails(Disk* disk) { return disk != nullptr && !disk->access(); }

// How much of a write goes through now. A short one lets a kill fall inside it.
ssize_t allowance(int descriptor, std::size_t size, std::optional<off_t> offset) {
  Disk* disk = disk_of(descriptor);
  if (disk == nullptr) return static_cast<ssize_t>(size);
  if (!disk->access()) return refuse(EIO);
  Disk::File& file = *open_files.at(descriptor).file;
  const std::size_t start = offset.value_or(file.size);
  std::size_t end = std::min(start + size, file.size + disk->free_bytes());
  if (end <= start) return refuse(ENOSPC);
  if (dice().one_in(4)) end = std::min(end, ((start + dice().below(size)) / kPage + 1) * kPage);
  file.size = std::max(file.size, end);
  return static_cast<ssize_t>(end - start);
}

int sync_descriptor(int descriptor) {
  Disk* disk = disk_of(descriptor);
  if (disk == nullptr) return 0;
  if (!disk->access()) return refuse(EIO);
  const OpenFile& open = open_files.at(descriptor);
  open.file ? disk->sync(*open.file) : disk->sync_names_in(open.path);
  return 0;
}

}  // namespace

std::size_t descriptors_of(const Process& process) {
  return std::ranges::count(std::views::values(open_files), &process, &OpenFile::process);
}

std::size_t file_mappings_of(const Process& process) {
  return std::ranges::count(std::views::values(file_mappings), &process);
}

void close_descriptors_of(const Process& process) {
  for (const auto& [descriptor, open] : auto(open_files)) {
    if (open.process == &process) ::close(descriptor);
  }
}

extern "C" {

int __wrap_open(const char* given, int flags, mode_t mode) {
  if (!is_simulated()) return __real_open(given, flags, mode);
  const Process& process = scheduler->current_process();
  const std::string path =
      std::string_view(given).starts_with("/proc/") ? process.root + given : given;
  Disk* disk = Disk::of(path);
  if (fails(disk)) return refuse(EIO);
  if (disk != nullptr && (flags & O_CREAT) != 0 && disk->free_bytes() == 0 &&
      ::access(path.c_str(), F_OK) != 0) {
    return refuse(ENOSPC);
  }
  const int descriptor = __real_open(path.c_str(), flags, mode);
  if (descriptor < 0) return descriptor;
  open_files[descriptor] = {&process, disk, path, disk != nullptr ? disk->opened(path) : nullptr};
  return descriptor;
}

int __wrap_close(int descriptor) {
  // Extracted, since letting go of its file may close another.
  const auto closed = open_files.extract(descriptor);
  return __real_close(descriptor);
}

int __wrap_fcntl(int descriptor, int command, long argument) {
  const int result = __real_fcntl(descriptor, command, argument);
  if (command == F_DUPFD_CLOEXEC && result >= 0 && open_files.contains(descriptor)) {
    open_files[result] = open_files.at(descriptor);
  }
  return result;
}

int __wrap_pipe2(int* ends, int flags) {
  const int result = __real_pipe2(ends, flags);
  for (int i = 0; i < 2 && result == 0 && is_simulated(); ++i) {
    open_files[ends[i]] = {&scheduler->current_process()};
  }
  return result;
}

void* __wrap_mmap(void* at, std::size_t size, int protection, int flags, int file, off_t offset) {
  void* start = __real_mmap(at, size, protection, flags, file, offset);
  if (disk_of(file) != nullptr) file_mappings[start] = &scheduler->current_process();
  return start;
}

int __wrap_munmap(void* start, std::size_t size) {
  file_mappings.erase(start);
  return __real_munmap(start, size);
}

ssize_t __wrap_read(int descriptor, void* into, std::size_t size) {
  return fails(disk_of(descriptor)) ? refuse(EIO) : __real_read(descriptor, into, size);
}

ssize_t __wrap_pwrite(int descriptor, const void* bytes, std::size_t size, off_t offset) {
  const ssize_t allowed = allowance(descriptor, size, offset);
  return allowed < 0 ? allowed : __real_pwrite(descriptor, bytes, allowed, offset);
}

ssize_t __wrap_write(int descriptor, const void* bytes, std::size_t size) {
  const ssize_t allowed = allowance(descriptor, size, std::nullopt);
  return allowed < 0 ? allowed : __real_write(descriptor, bytes, allowed);
}

int __wrap_ftruncate(int descriptor, off_t size) {
  Disk* disk = disk_of(descriptor);
  if (fails(disk)) return refuse(EIO);
  if (disk != nullptr) open_files.at(descriptor).file->size = size;
  return __real_ftruncate(descriptor, size);
}

int __wrap_fsync(int descriptor) { return sync_descriptor(descriptor); }
int __wrap_fdatasync(int descriptor) { return sync_descriptor(descriptor); }

int __wrap_sync_file_range(int descriptor, off_t /*offset*/, off_t /*size*/, unsigned /*flags*/) {
  return fails(disk_of(descriptor)) ? refuse(EIO) : 0;
}

int __wrap_unlink(const char* path) {
  Disk* disk = disk_at(path);
  if (fails(disk)) return refuse(EIO);
  if (disk != nullptr) disk->unlinked(path);
  return __real_unlink(path);
}

int __wrap_rename(const char* from, const char* to) {
  Disk* disk = disk_at(from);
  if (fails(disk)) return refuse(EIO);
  const int result = __real_rename(from, to);
  if (disk != nullptr && result == 0) disk->renamed(from, to);
  return result;
}

int __wrap_statvfs(const char* path, struct statvfs* space) {
  Disk* disk = disk_at(path);
  if (disk == nullptr || !disk->access()) return refuse(EIO);
  *space = {.f_frsize = kPage,
            .f_blocks = disk->capacity() / kPage,
            .f_bavail = disk->free_bytes() / kPage};
  return 0;
}

// Whether a thread has had to read from a disk.
int __wrap_getrusage(int /*who*/, rusage* usage) {
  usage->ru_inblock = static_cast<long>(dice().below(2));
  return 0;
}
}

}  // namespace shuffled::sim
