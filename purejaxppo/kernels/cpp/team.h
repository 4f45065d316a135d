// Threads from XLA's pool that share rounds of tasks.
//
// Waking a thread takes longer than a small minibatch, so helpers stay awake between rounds. The
// leader never waits for one to arrive: it does all tasks that nobody has claimed. So a busy pool
// cannot deadlock it. No result may depend on which thread does a task.
#pragma once

#include <atomic>
#include <cfenv>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "simd.h"
#include "xla/ffi/api/ffi.h"

namespace kernels {

class Team {
 public:
  // The calling thread leads, and is one of the `size`.
  Team(xla::ffi::ThreadPool pool, Index size) {
    if (size > 1) board_ = std::make_shared<Board>(size);
    for (Index member = 1; member < size; ++member) {
      pool.Schedule([board = board_, member] { board->help(member); });
    }
  }

  Team(const Team&) = delete;

  ~Team() {
    if (board_) board_->round = kDismissed;
  }

  // Calls `task(i)` for each i under `count`, and returns when all are done.
  template <typename Task>
  void each(Index count, const Task& task) {
    if (!board_) {
      for (Index i = 0; i < count; ++i) task(i);
      return;
    }
    board_->task = &task;
    board_->call = [](const void* task, Index i) { (*static_cast<const Task*>(task))(i); };
    board_->lead(count);
  }

 private:
  static constexpr int64_t kDismissed = -1;

  template <typename Condition>
  static void wait_until(Condition condition) {
    for (int64_t tries = 0; !condition(); ++tries) {
      if (tries > 256) std::this_thread::yield();  // the awaited thread may need this core
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  }

  // The tasks that a member takes first. They are the same in each round, and so in its cache.
  struct alignas(128) Share {
    struct alignas(8) Range {
      int32_t next, end;
    };
    std::atomic<Range> range{Range{0, 0}};

    bool claim(Index& task) {
      Range seen = range;
      while (seen.next < seen.end) {
        task = seen.next;
        if (range.compare_exchange_weak(seen, {seen.next + 1, seen.end})) return true;
      }
      return false;
    }
  };

  // A helper that arrives after the team has gone still finds this.
  struct Board {
    explicit Board(Index size) : shares(size) { std::fegetenv(&arithmetic); }

    void lead(Index count) {
      Index size = shares.size();
      unfinished = count;
      for (Index member = 0; member < size; ++member) {
        int32_t first = count * member / size, end = count * (member + 1) / size;
        shares[member].range.store({first, end}, std::memory_order_release);
      }
      ++round;
      work(0);
      wait_until([&] { return unfinished == 0; });
      if (failure) std::rethrow_exception(failure);
    }

    void help(Index member) {
      // Where XLA cannot schedule a job, it runs it in the caller.
      if (std::this_thread::get_id() == leader) return;
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&arithmetic);
      for (int64_t seen = 0; seen != kDismissed; work(member)) {
        wait_until([&] { return round != seen; });
        seen = round;
      }
      std::fesetenv(&own);
    }

    // `task` is read only after a claim, which keeps the leader in that round.
    void work(Index member) {
      Index finished = 0, claimed = 0;
      for (size_t other = 0; other < shares.size(); ++other) {
        for (; shares[(member + other) % shares.size()].claim(claimed); ++finished) {
          try {
            call(task, claimed);
          } catch (...) {
            std::lock_guard lock(failing);
            failure = std::current_exception();
          }
        }
      }
      if (finished) unfinished -= finished;
    }

    std::vector<Share> shares;
    std::thread::id leader = std::this_thread::get_id();
    std::fenv_t arithmetic;  // the leader's rounding, and whether it flushes denormals
    std::mutex failing;
    std::exception_ptr failure;
    alignas(128) std::atomic<int64_t> round{0};
    std::atomic<Index> unfinished{0};
    const void* task = nullptr;
    void (*call)(const void*, Index) = nullptr;
  };

  std::shared_ptr<Board> board_;
};

}  // namespace kernels
