// Bias, batch norm, a residual and an activation in one pass, each rounded as libtorch rounds it. See Note [Epilogues].
#include "epilogue.h"

using namespace torchmem;

namespace {

class Channel {
 public:
  __device__ Channel(const EpilogueArguments& e, unsigned index) {
    if (e.bias) bias_ = __ldg(e.bias + index);
    if (!e.mean) return;
    mean_ = __ldg(e.mean + index);
    scale_ = __ldg(e.scale + index);
    shift_ = __ldg(e.shift + index);
    spread_ = rsqrtf(__ldg(e.variance + index) + e.epsilon);
  }

  __device__ float apply(float x) const { return fmaf(__fmul_rn(x + bias_ - mean_, scale_), spread_, shift_); }

 private:
  // These change no number, not even a negative zero.
  float bias_ = -0.F, mean_ = 0, scale_ = 1, spread_ = 1, shift_ = -0.F;
};

__device__ float activate(const EpilogueArguments& e, float x) {
  if (e.hardswish) return x * fminf(fmaxf(x + 3, 0), 6) * (1.F / 6);
  return isnan(x) ? x : fminf(fmaxf(x, e.low), e.high);
}

}  // namespace

extern "C" __global__ __launch_bounds__(kEpilogueThreads) void epilogue(const EpilogueArguments e) {
  const unsigned first = blockIdx.x * kEpilogueThreads * kEpilogueQuads + threadIdx.x;
  auto* const values = reinterpret_cast<float4*>(e.values);
  float4 own[kEpilogueQuads], other[kEpilogueQuads];
#pragma unroll
  for (unsigned i = 0; i < kEpilogueQuads; i++) {
    const unsigned quad = min(first + i * kEpilogueThreads, e.quads - 1);
    own[i] = values[quad];
    other[i] = e.residual ? __ldg(reinterpret_cast<const float4*>(e.residual) + quad) : float4{-0.F, -0.F, -0.F, -0.F};
  }
#pragma unroll
  for (unsigned i = 0; i < kEpilogueQuads; i++) {
    const unsigned quad = first + i * kEpilogueThreads;
    if (quad >= e.quads) return;
    unsigned plane = 4 * quad / e.plane, left = e.plane - 4 * quad % e.plane;
    Channel channel(e, plane % e.channels);
    const auto next = [&](float x, float residual) {
      if (left == 0) channel = Channel(e, ++plane % e.channels), left = e.plane;
      left--;
      return activate(e, channel.apply(x) + residual);
    };
    values[quad] = {next(own[i].x, other[i].x), next(own[i].y, other[i].y), next(own[i].z, other[i].z),
                    next(own[i].w, other[i].w)};
  }
}
