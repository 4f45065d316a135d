// One call from XLA: its arrays, its attributes and its threads.
//
// Each `vmap` puts an axis of runs in front of every array. It has length 1 in an argument that
// the runs share. The first result always has one axis of its own, which tells how many came first.
#pragma once

#include <stdexcept>
#include <string>

#include "team.h"
#include "xla/ffi/api/ffi.h"

namespace kernels {

namespace ffi = xla::ffi;

template <typename T>
T checked(ffi::ErrorOr<T> found) {
  if (!found.has_value()) throw std::invalid_argument(found.error().message());
  return *found;
}

struct Call {
  ffi::ThreadPool pool;
  ffi::RemainingArgs arguments;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;

  Index number(std::string_view name) const { return checked(attributes.get<int64_t>(name)); }
  std::string_view text(std::string_view name) const {
    return checked(attributes.get<std::string_view>(name));
  }
  ffi::Span<const int64_t> numbers(std::string_view name) const {
    return checked(attributes.get<ffi::Span<const int64_t>>(name));
  }

  // The devices of a CPU share one pool.
  Index threads() const { return std::max<Index>(pool.num_threads() / number("devices"), 1); }

  ffi::Span<const int64_t> run_axes() const {
    auto axes = checked(results.get<ffi::AnyBuffer>(0))->dimensions();
    return axes.first(axes.size() - 1);
  }

  Index runs() const {
    Index count = 1;
    for (Index length : run_axes()) count *= length;
    return count;
  }
};

// One run's part of each array, in the order in which Python passes them. Types and sizes are
// checked, so that a mistake there is an error and no stray access.
class Arrays {
 public:
  Arrays(const Call& call, Index run) : call_(call), run_axes_(call.run_axes()), run_(run) {}

  template <typename T>
  bool next_is() const {
    return argument(read_).element_type() == dtype<T>();
  }

  template <typename T = float>
  const T* read(Index size) {
    return own_part<T>(argument(read_++), size);
  }

  template <typename T = float>
  T read_one() {
    return *read<T>(1);
  }

  template <typename T = float>
  T* write(Index size) {
    return own_part<T>(*checked(call_.results.get<ffi::AnyBuffer>(written_++)), size);
  }

  // As `Layout::pack` and `Layout::unpack` take them.
  auto reader() {
    return [this](Index size) { return read(size); };
  }
  auto writer() {
    return [this](Index size) { return write(size); };
  }

 private:
  template <typename T>
  static constexpr ffi::DataType dtype() {
    return std::is_same_v<T, float> ? ffi::F32 : std::is_same_v<T, bool> ? ffi::PRED : ffi::S32;
  }

  ffi::AnyBuffer argument(size_t i) const {
    return checked(call_.arguments.get<ffi::AnyBuffer>(i));
  }

  template <typename T>
  T* own_part(ffi::AnyBuffer array, Index size) const {
    auto axes = array.dimensions();
    bool fits = array.element_type() == dtype<T>() && axes.size() >= run_axes_.size();
    Index offset = 0, stride = size, rest = run_;
    for (size_t i = run_axes_.size(); fits && i-- > 0; rest /= run_axes_[i]) {
      fits = axes[i] == 1 || axes[i] == run_axes_[i];
      if (axes[i] > 1) offset += rest % run_axes_[i] * stride;
      stride *= axes[i];
    }
    if (!fits || stride != Index(array.element_count())) {
      throw std::invalid_argument("A native kernel got an array of another type or size, after " +
                                  std::to_string(read_) + " arguments and " +
                                  std::to_string(written_) + " results");
    }
    return static_cast<T*>(array.untyped_data()) + offset;
  }

  const Call& call_;
  ffi::Span<const int64_t> run_axes_;
  Index run_;
  size_t read_ = 0, written_ = 0;
};

// Calls `train(arrays, team)` for each run. Threads take whole runs, which needs no waiting, and
// share a run only where there are more of them than runs. One run has work for `useful` threads.
template <typename Train>
void each_run(const Call& call, Index useful, Train train) {
  Index runs = call.runs(), at_once = std::clamp<Index>(runs, 1, call.threads());
  Team(call.pool, at_once).each(runs, [&](Index run) {
    Team team(call.pool, std::min(call.threads() / at_once, useful));
    Arrays arrays(call, run);
    train(arrays, team);
  });
}

}  // namespace kernels
