#pragma once

#include <map>
#include <mutex>
#include <optional>

namespace torchmem {

// Answers that are slow to find, and hold for the life of the process. A search holds up only those with the same key.
template <class Key, class Value>
class Memo {
 public:
  // If `find` gives nothing or throws, it is called again the next time. Until then the answer is Value{}.
  template <class Find>
  Value get(const Key& key, const Find& find) {
    std::unique_lock looking(mutex_);
    Slot& slot = slots_[key];
    looking.unlock();
    std::lock_guard finding(slot.mutex);
    if (!slot.value) slot.value = find();
    return slot.value.value_or(Value{});
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Value> value;
  };
  std::mutex mutex_;
  std::map<Key, Slot> slots_;
};

}  // namespace torchmem
