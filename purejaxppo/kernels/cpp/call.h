// One call from XLA: its arrays, its attributes and its threads.
//
// Arrays go by name: the attributes "arguments" and "results" say where each is. Types and sizes
// are checked, and every array must be used, so that a mistake in Python is an error.
//
// Each `vmap` puts an axis of runs in front of every array. It has length 1 in an argument that
// the runs share.
#pragma once

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "team.h"
#include "xla/ffi/api/ffi.h"

namespace kernels {

namespace ffi = xla::ffi;
using Axes = ffi::Span<const int64_t>;

template <typename T>
T checked(ffi::ErrorOr<T> found) {
  if (!found.has_value()) throw std::invalid_argument(found.error().message());
  return *found;
}

// Among a few names, this is several times as quick as the dictionary's own search.
inline std::optional<Index> number_in(const ffi::Dictionary& numbers, std::string_view name) {
  for (auto each = numbers.begin(); each != numbers.end(); ++each) {
    if (*each == name) return checked(numbers.get<int64_t>(each));
  }
  return std::nullopt;
}

// An array of all runs, or none.
template <typename T>
struct Array {
  T* of(Index run) const {
    if (!data) return nullptr;
    Index offset = 0, stride = size;
    for (size_t i = run_axes.size(); i-- > 0; run /= run_axes[i]) {
      if (axes[i] > 1) offset += run % run_axes[i] * stride;
      stride *= axes[i];
    }
    return data + offset;
  }

  T* data = nullptr;
  Index size = 0;  // of one run's part
  Axes axes, run_axes;
};

class Call {
 public:
  Call(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
       ffi::Dictionary attributes)
      : pool(pool),
        arguments_(arguments),
        results_(results),
        attributes_(attributes),
        argument_places_(checked(attributes.get<ffi::Dictionary>("arguments"))),
        result_places_(checked(attributes.get<ffi::Dictionary>("results"))),
        used_(arguments.size() + results.size()) {
    Axes axes = checked(results.get<ffi::AnyBuffer>(0))->dimensions();
    run_axes_ = axes.first(axes.size() - number("first_result_rank"));
  }

  Index number(std::string_view name) const { return needed(attributes_, name); }
  Axes numbers(std::string_view name) const { return checked(attributes_.get<Axes>(name)); }
  std::string_view text(std::string_view name) const {
    return checked(attributes_.get<std::string_view>(name));
  }
  bool has_attribute(std::string_view name) const { return attributes_.contains(name); }

  bool has(std::string_view name) const { return number_in(argument_places_, name).has_value(); }

  template <typename T = float>
  Array<const T> read(std::string_view name, Index size) const {
    Index place = find(argument_places_, name, 0);
    return typed<const T>(checked(arguments_.get<ffi::AnyBuffer>(place)), name, size);
  }

  template <typename T = float>
  Array<const T> read_any(std::string_view name, Index size) const {
    return has(name) ? read<T>(name, size) : Array<const T>{};
  }

  template <typename T = float>
  Array<T> write(std::string_view name, Index size) const {
    Index place = find(result_places_, name, arguments_.size());
    return typed<T>(*checked(results_.get<ffi::AnyBuffer>(place)), name, size);
  }

  // A setting that the kernel never read would be ignored in silence.
  void check_all_were_used() const {
    if (std::all_of(used_.begin(), used_.end(), [](auto& used) { return used.load(); })) return;
    for (auto [places, first] :
         {std::pair{argument_places_, size_t{0}}, std::pair{result_places_, arguments_.size()}}) {
      for (std::string_view name : places) {
        if (used_[first + checked(places.get<int64_t>(name))]) continue;
        throw std::invalid_argument("A native kernel has no use for " + std::string(name));
      }
    }
  }

  // The devices of a CPU share one pool.
  Index threads() const { return std::max<Index>(pool.num_threads() / number("devices"), 1); }

  Index runs() const {
    Index count = 1;
    for (Index length : run_axes_) count *= length;
    return count;
  }

  ffi::ThreadPool pool;

 private:
  static Index needed(const ffi::Dictionary& numbers, std::string_view name) {
    if (auto found = number_in(numbers, name)) return *found;
    throw std::invalid_argument("A native kernel needs " + std::string(name));
  }

  Index find(const ffi::Dictionary& places, std::string_view name, Index first) const {
    Index place = needed(places, name);
    used_.at(first + place).store(true, std::memory_order_relaxed);
    return place;
  }

  template <typename T>
  Array<T> typed(ffi::AnyBuffer array, std::string_view name, Index size) const {
    using Plain = std::remove_const_t<T>;
    auto type = std::is_same_v<Plain, float>  ? ffi::F32
                : std::is_same_v<Plain, bool> ? ffi::PRED
                                              : ffi::S32;
    Axes axes = array.dimensions();
    bool fits = array.element_type() == type && axes.size() >= run_axes_.size();
    Index count = size;
    for (size_t i = 0; fits && i < run_axes_.size(); count *= axes[i++]) {
      fits = axes[i] == 1 || axes[i] == run_axes_[i];
    }
    if (!fits || count != Index(array.element_count())) {
      throw std::invalid_argument("A native kernel got another type or size for " +
                                  std::string(name));
    }
    return {static_cast<T*>(array.untyped_data()), size, axes, run_axes_};
  }

  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_, argument_places_, result_places_;
  Axes run_axes_;
  mutable std::vector<std::atomic<bool>> used_;  // the arguments, and then the results
};

// One run's part of each array.
struct Run {
  template <typename T = float>
  const T* read(std::string_view name, Index size = 1) const {
    return call.read<T>(name, size).of(number);
  }

  template <typename T = float>
  const T* read_any(std::string_view name, Index size) const {
    return call.read_any<T>(name, size).of(number);
  }

  template <typename T = float>
  T* write(std::string_view name, Index size = 1) const {
    return call.write<T>(name, size).of(number);
  }

  // One of `Config`'s. If that is None, it has the value at which it does nothing.
  float setting(std::string_view name, float off) const {
    return call.has(name) ? *read(name) : off;
  }

  // For `Layout::pack` and `Layout::unpack`: the arrays of one tree, such as "params/".
  auto reader(const char* tree) const {
    return [this, tree](const std::string& name, Index size) { return read(tree + name, size); };
  }
  auto writer(const char* tree) const {
    return [this, tree](const std::string& name, Index size) { return write(tree + name, size); };
  }

  const Call& call;
  Index number;
};

// Calls `train(run, team)` for each run. Threads take whole runs, which needs no waiting, and
// share a run only where there are more of them than runs. One run has work for `useful` threads.
template <typename Train>
void each_run(const Call& call, Index useful, Train train) {
  Index runs = call.runs(), at_once = std::clamp<Index>(runs, 1, call.threads());
  Team(call.pool, at_once).each(runs, [&](Index run) {
    Team team(call.pool, std::min(call.threads() / at_once, useful));
    train(Run{call, run}, team);
  });
}

}  // namespace kernels
