// Runs an epilogue as one kernel. See Note [Epilogues].
#include "kernels/epilogue.h"

#include <ATen/Context.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/hardswish.h>
#include <c10/util/strides.h>

#include "gpu.h"
#include "kernels.h"
#include "memo.h"

namespace torchmem {
namespace {

// Past this batch, libtorch does not give a batch norm to cuDNN.
constexpr int64_t kLargestBatch = 65535;

bool suits_kernel(const Epilogue& e) {
  const at::Tensor& values = e.values;
  if (!is_plain(values, sizeof(float4)) || values.dim() != 4 || values.numel() % 4 != 0 || values.numel() >= INT_MAX ||
      values.size(0) > kLargestBatch) {
    return false;
  }
  // The stride of a dimension of size 1 moves no number, but libtorch's steps would reset it, and later operators
  // choose their layout by it.
  if (values.strides() != at::IntArrayRef(c10::contiguous_strides(values.sizes()))) return false;
  // cuDNN's batch norm may round differently for a tensor that is also in channels-last order.
  if (e.mean && values.is_contiguous(at::MemoryFormat::ChannelsLast)) return false;
  for (const auto* each : {&e.bias, &e.mean, &e.variance, &e.scale, &e.shift}) {
    if (*each && !(is_plain(**each) && (*each)->dim() == 1 && (*each)->size(0) == values.size(1))) return false;
  }
  return !e.residual || (is_plain(*e.residual, sizeof(float4)) && e.residual->sizes() == values.sizes());
}

void run_kernel(const CudaLane& lane, const Epilogue& e) {
  const unsigned quads = e.values.numel() / 4, channels = e.values.size(1), plane = e.values.size(2) * e.values.size(3);
  const EpilogueArguments arguments{e.values.data_ptr<float>(),
                                    floats(e.bias),
                                    floats(e.mean),
                                    floats(e.variance),
                                    floats(e.scale),
                                    floats(e.shift),
                                    floats(e.residual),
                                    static_cast<float>(e.epsilon),
                                    static_cast<float>(e.low),
                                    static_cast<float>(e.high),
                                    e.hardswish,
                                    quads,
                                    channels,
                                    plane};
  launch(lane.device.index(), Kernel::kEpilogue, ceil_div(quads, kEpilogueThreads * kEpilogueQuads), lane.stream,
         &arguments);
}

// Tries the two steps that another libtorch or cuDNN could round in another way.
bool rounds_like_libtorch(const CudaLane& lane) {
  constexpr int64_t kChannels = 64;
  const auto each = [&](int seed) { return noise({kChannels}, lane.device, seed); };
  const Epilogue e{.values = noise({2, kChannels, 7, 7}, lane.device, 1),
                   .mean = each(100),
                   .variance = each(200).add_(1),
                   .scale = each(300),
                   .shift = each(400),
                   .epsilon = 1e-3,
                   .hardswish = true};
  const at::Tensor wanted = at::hardswish(at::batch_norm(e.values, e.scale, e.shift, e.mean, e.variance,
                                                         /*training=*/false, 0, e.epsilon, /*cudnn_enabled=*/true));
  run_kernel(lane, e);
  return e.values.equal(wanted);
}

bool is_trusted(const CudaLane& lane) {
  static auto& verdicts = *new Memo<int, bool>;
  return verdicts.get(lane.device.index(), [&]() -> std::optional<bool> {
    if (lane.capturing || !compiled(lane.device.index(), Kernel::kEpilogue)) return std::nullopt;
    return rounds_like_libtorch(lane);
  });
}

}  // namespace

bool CudaLane::fuse(const Epilogue& epilogue) {
  if (!suits_kernel(epilogue) || !is_trusted(*this)) return false;
  run_kernel(*this, epilogue);
  return true;
}

}  // namespace torchmem
