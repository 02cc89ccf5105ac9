// Note [Graphs]
// A graph runs from the staging buffer to the staging buffer, so it keeps no tensor alive between replays, and all of a
// lane's graphs can share one pool for their activations. We capture with CUDA's own calls. at::cuda::CUDAGraph would
// tie each graph to the random generator, and newer versions free the stream's cuBLAS workspace, whose address other
// graphs hold, whenever one is destroyed.
#include "call.h"
#include "confinement.h"
#include "gpu.h"

struct tm_graph {
  explicit tm_graph(torchmem::CudaLane& lane) : lane(lane) {}
  ~tm_graph() {
    if (executable) std::ignore = cudaGraphExecDestroy(executable);
  }

  torchmem::CudaLane& lane;
  std::shared_ptr<torchmem::GraphPool> pool;
  cudaGraphExec_t executable = nullptr;
  std::unique_ptr<tm_result> result;
  std::vector<torchmem::IndexCheck> checks;
};

namespace torchmem {
namespace {

// Newer allocators must also be told when the stream itself is capturing.
template <class Allocator>
void mark_capture(Allocator* allocator, c10::DeviceIndex device, bool begins) {
  if constexpr (requires { allocator->markCaptureBegin(device); }) {
    begins ? allocator->markCaptureBegin(device) : allocator->markCaptureEnd(device);
  }
}

// Captures the lane's stream for as long as it lives. A stream left capturing would fail every later call.
class Capture {
 public:
  explicit Capture(CudaLane& lane) : pool(lane.pool.lock()), lane_(lane), device_(lane.device.index()) {
    static std::atomic<c10::CaptureId_t> next_id = 1ULL << 40;  // far from those that libtorch hands out
    const c10::MempoolId_t id = pool ? pool->id : c10::MempoolId_t{0, next_id++};
    caching::beginAllocateToPool(device_, id, [stream = lane.stream](cudaStream_t other) { return other == stream; });
    // Each begin takes a reference to the pool, and GraphPool gives back one.
    if (pool) {
      caching::releasePool(device_, id);
    } else {
      lane.pool = pool = std::shared_ptr<GraphPool>(new GraphPool{device_, id});
    }
    mark_capture(caching::get(), device_, true);
    status_ = cudaStreamBeginCapture(lane.stream, cudaStreamCaptureModeThreadLocal);
    lane.capturing = true;
    if (status_ != cudaSuccess) end();
  }

  ~Capture() {
    if (lane_.capturing) stop();
    if (graph_) std::ignore = cudaGraphDestroy(graph_);
    std::ignore = cudaGetLastError();
  }

  cudaGraph_t end() {
    stop();
    check(status_);
    return graph_;
  }

  std::shared_ptr<GraphPool> pool;

 private:
  void stop() {
    if (status_ == cudaSuccess) status_ = cudaStreamEndCapture(lane_.stream, &graph_);
    lane_.capturing = false;
    mark_capture(caching::get(), device_, false);
    caching::endAllocateToPool(device_, pool->id);
  }

  CudaLane& lane_;
  const c10::DeviceIndex device_;
  cudaError_t status_ = cudaSuccess;
  cudaGraph_t graph_ = nullptr;
};

}  // namespace

TM_EXPORT tm_error* tm_graph_capture(tm_lane* lane, tm_model* model, int64_t method, const tm_values* arguments,
                                     const tm_options* options, tm_usage* usage, tm_graph** out, int64_t* nodes) {
  return guard([&] {
    const int64_t refusals_before = refusals;
    try {
      auto graph = std::make_unique<tm_graph>(static_cast<CudaLane&>(*lane));
      const Confinement confinement(lane->device.index(), options->confined ? options->sharers : 1);
      Capture capture(graph->lane);
      {
        tm_call call(*lane, *model, method, *arguments);
        graph->result = call.enqueue(*options);
        graph->checks = std::move(call.checks);
        *usage = call.usage();
      }
      const cudaGraph_t captured = capture.end();
      size_t count = 0;
      check(cudaGraphGetNodes(captured, nullptr, &count));
      check(cudaGraphInstantiateWithFlags(&graph->executable, captured, 0));
      graph->pool = capture.pool;
      *nodes = count;
      *out = graph.release();
    } catch (...) {
      fail_call(*lane, refusals_before);
    }
  });
}

TM_EXPORT tm_error* tm_graph_replay(tm_graph* graph, tm_values* out) {
  return guard([&] {
    enter(graph->lane.device.index());
    check(cudaGraphLaunch(graph->executable, graph->lane.stream));
    graph->lane.drain();
    for (const IndexCheck& index : graph->checks) index.judge();
    *out = graph->result->values();
  });
}

TM_EXPORT tm_error* tm_graph_free(tm_graph* graph) {
  return guard([&] {
    const std::unique_ptr<tm_graph> owned(graph);
    enter(graph->pool->device);
  });
}

}  // namespace torchmem
