// The kernel that splits float32 into two TF32 terms. See Note [Products], and unfold.h for why it is PTX.
#pragma once

namespace torchmem {

// A block takes a row, and a thread one number. Each row of `to` has three stretches as wide as the block. The low
// terms go to the one at `low`, which is 0 or 1, and the high terms to the other two. A number that is not finite
// appears only in the last, since its product with another's low term could have the wrong sign, or be a NaN.
constexpr char kSplit[] = R"(
.version 7.0
.target sm_80
.address_size 64

.visible .entry split(.param .u64 from_, .param .u64 pitch_, .param .u64 to_, .param .u32 low_) {
  .reg .b64 from, to, pitch, at;
  .reg .b32 row, column, width, place, a, high, low, last;
  .reg .pred finite, nan;

  mov.u32 row, %ctaid.x;
  mov.u32 column, %tid.x;
  mov.u32 width, %ntid.x;
  ld.param.u64 from, [from_];
  ld.param.u64 pitch, [pitch_];
  cvt.u64.u32 at, row;
  mad.lo.u64 from, at, pitch, from;
  mad.wide.u32 from, column, 4, from;
  cvta.to.global.u64 from, from;
  ld.global.b32 a, [from];

  cvt.rna.tf32.f32 high, a;
  sub.f32 low, a, high;
  testp.finite.f32 finite, low;
  cvt.rna.tf32.f32 low, low;
  testp.notanumber.f32 nan, a;
  selp.b32 a, 0x7fffffff, a, nan;  // so that it is still one without its low bits
  selp.b32 last, high, a, finite;
  selp.b32 high, high, 0, finite;
  selp.b32 low, low, 0, finite;

  ld.param.u64 to, [to_];
  cvta.to.global.u64 to, to;
  mul.lo.u32 row, row, 3;
  mad.lo.u32 a, row, width, column;
  mad.wide.u32 to, a, 4, to;
  shl.b32 width, width, 2;
  ld.param.u32 place, [low_];
  mad.wide.u32 at, place, width, to;
  st.global.b32 [at], low;
  xor.b32 place, place, 1;
  mad.wide.u32 at, place, width, to;
  st.global.b32 [at], high;
  mad.wide.u32 at, 2, width, to;
  st.global.b32 [at], last;
  ret;
}
)";

}  // namespace torchmem
