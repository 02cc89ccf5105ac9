// The CPU allocator: counted, capped, and able to give memory back.
#pragma once

namespace torchmem {

void install_cpu_allocator();

// While set, this thread's CPU tensors bypass the counts, the cap and the cache. It is for memory that Go accounts
// for itself, and for threads that serve a GPU.
inline thread_local bool cpu_uncounted = false;

// Makes a block that was allocated uncounted count from now on. It throws if the cap has no room for it.
void count_cpu_block(void* data);

// This thread's latest CPU allocation.
inline thread_local const void* cpu_latest = nullptr;

template <class T>
class Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), before_(variable) { variable = value; }
  Scoped(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace torchmem
