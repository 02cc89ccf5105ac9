// What the kernel that follows a convolution is given. See Note [Epilogues].
#pragma once

namespace torchmem {

// A thread takes quads, of four numbers each.
constexpr unsigned kEpilogueThreads = 256, kEpilogueQuads = 2;

// Each step is left out if its pointer is NULL.
struct EpilogueArguments {
  float* values;  // dense NCHW; like `residual`, it starts at a multiple of 16 bytes
  const float *bias, *mean, *variance, *scale, *shift, *residual;
  float epsilon, low, high;
  int hardswish;  // if not, values are clamped
  unsigned quads, channels, plane;
};

}  // namespace torchmem
