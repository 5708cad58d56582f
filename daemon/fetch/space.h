// Room for one batch: a region of the client's window, or heap memory for an inline batch.
#pragma once

#include <optional>
#include <string>

#include "daemon/window/window.h"

namespace shuffled {

// An inline batch exists twice for a moment: in its buffer, and serialized for gRPC.
inline constexpr std::size_t kInlineCopies = 2;

class Space {
 public:
  explicit Space(Region region) : region_(std::move(region)) {}

  // `memory` is empty when the fetch's own reserve pays.
  Space(std::size_t size, Reservation memory) : heap_size_(size), memory_(std::move(memory)) {
    heap_.resize_and_overwrite(size,
                               [size](char* /*bytes*/, std::size_t /*capacity*/) { return size; });
  }

  Buffer buffer() {
    return region_ ? region_->buffer() : Buffer{std::as_writable_bytes(std::span(heap_))};
  }
  std::size_t size() const { return region_ ? region_->size() : heap_size_; }
  const std::optional<Region>& region() const { return region_; }

  void shrink(std::size_t size) {
    if (region_) region_->shrink(size);
  }

  // Hands over an inline batch's bytes. They stay charged until this is destroyed.
  std::string take_heap() { return std::move(heap_); }

 private:
  std::optional<Region> region_;
  std::string heap_;
  std::size_t heap_size_ = 0;
  Reservation memory_;
};

}  // namespace shuffled
