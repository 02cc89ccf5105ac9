// The way of weights to a GPU. Copies run on one stream. Unfolding and fences follow them on a second, so that the link
// never waits for a kernel.
#include "driver.h"
#include "kernels.h"
#include "kernels/unfold.h"

namespace torchmem {
namespace {

cudaEvent_t event_of(tm_fence* fence) { return reinterpret_cast<cudaEvent_t>(fence); }

// Gives the second stream, held back until the copies queued so far have ended. If another thread records the event in
// between, it only covers more.
cudaStream_t after_copies(const Link& link) {
  check(cudaEventRecord(link.copied, link.copies));
  check(cudaStreamWaitEvent(link.arrivals, link.copied, 0));
  return link.arrivals;
}

}  // namespace

void Link::open() {
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  copies = new_stream();
  arrivals = new_stream(highest);
  check(cudaEventCreateWithFlags(&copied, cudaEventDisableTiming));
}

TM_EXPORT tm_error* tm_copy_in(int32_t device, uint64_t to, const void* from, int64_t size) {
  return on_device(
      device, [&] { check(cudaMemcpyAsync(address(to), from, size, cudaMemcpyHostToDevice, link_to(device).copies)); });
}

TM_EXPORT tm_error* tm_unfold_compile(int32_t device) {
  return on_device(device, [&] { TORCH_CHECK(compiled(device, Kernel::kUnfold), "the driver cannot compile PTX"); });
}

TM_EXPORT tm_error* tm_unfold_in(int32_t device, uint64_t to, const void* from, int64_t pages, int64_t bytes) {
  return on_device(device, [&] {
    const Link& link = link_to(device);
    check(cudaMemcpy2DAsync(address(to), kFoldedBlockBytes, from, kFoldedBlockBytes, bytes, pages * kFoldedBlocks,
                            cudaMemcpyHostToDevice, link.copies));
    launch(device, Kernel::kUnfold, dim3(kFoldedRows, pages), after_copies(link), &to);
  });
}

TM_EXPORT tm_error* tm_fill(int32_t device, uint64_t to, int32_t byte, int64_t size) {
  return on_device(device, [&] { check(cudaMemsetAsync(address(to), byte, size, link_to(device).copies)); });
}

TM_EXPORT tm_error* tm_fence_new(int32_t device, tm_fence** out) {
  return on_device(
      device, [&] { check(cudaEventCreateWithFlags(reinterpret_cast<cudaEvent_t*>(out), cudaEventDisableTiming)); });
}

TM_EXPORT tm_error* tm_fence_record(int32_t device, tm_fence* fence) {
  return on_device(device, [&] { check(cudaEventRecord(event_of(fence), after_copies(link_to(device)))); });
}

TM_EXPORT tm_error* tm_fence_wait(int32_t device, tm_fence* fence) {
  return on_device(device, [&] { check(cudaEventSynchronize(event_of(fence))); });
}

TM_EXPORT tm_error* tm_fence_free(tm_fence* fence) {
  return guard([&] { check(cudaEventDestroy(event_of(fence))); });
}

}  // namespace torchmem
