// A process that runs one step at a time, and can be killed between any two.
#pragma once

#include <coroutine>
#include <cstdint>
#include <exception>
#include <utility>

namespace belay::simulation {

// Much time can pass only while every process waits.
enum class Pause : std::uint8_t { kBrief, kWaiting };

// A coroutine. `co_yield` of a Pause ends a step; `co_yield` of other Steps runs them to their end.
class Steps {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct promise_type {
    ~promise_type() { Destroy(inner); }
    Steps get_return_object() { return Steps(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Pause why) {
      pause = why;
      return {};
    }
    std::suspend_always yield_value(Steps&& steps) {
      inner = std::exchange(steps.handle_, {});
      return {};
    }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }

    Handle inner;
    Pause pause = Pause::kBrief;
  };

  Steps() = default;
  Steps(Steps&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Steps& operator=(Steps&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Steps() { Kill(); }

  bool alive() const { return static_cast<bool>(handle_); }
  bool busy() const { return alive() && handle_.promise().pause == Pause::kBrief; }
  void Step() { Advance(handle_); }
  void Kill() { Destroy(handle_); }

 private:
  explicit Steps(Handle handle) : handle_(handle) {}

  static void Destroy(Handle& handle) {
    if (handle) std::exchange(handle, {}).destroy();
  }

  static void Advance(Handle& handle) {
    while (handle) {
      promise_type& promise = handle.promise();
      Advance(promise.inner);
      if (promise.inner) {
        promise.pause = promise.inner.promise().pause;
        return;
      }
      handle.resume();
      if (handle.done()) {
        Destroy(handle);
      } else if (!promise.inner) {
        return;
      }
    }
  }

  Handle handle_;
};

}  // namespace belay::simulation
