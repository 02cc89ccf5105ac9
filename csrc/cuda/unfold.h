// The kernel that restores folded pages in place. See Note [Folding] in internal/fold. It is PTX, which the driver
// compiles for its own GPU, so that building the shim takes no nvcc.
#pragma once

namespace torchmem {

constexpr unsigned kFoldedBlockBytes = 256 << 10, kFoldedBlocks = 8, kFoldedRows = 32, kUnfoldThreads = 512;

// The threads at x and y in the grid restore row x of page y. A thread has one column. Counts and offsets are clamped,
// so that it stays within its page whatever that holds.
constexpr char kUnfold[] = R"(
.version 6.0
.target sm_50
.address_size 64

.visible .entry unfold(.param .u64 first_page) .maxntid 512, 1, 1 {
  .shared .align 4 .b8 tail[6144];
  .reg .b64 page, own, carried, at;
  .reg .b32 thread, layer, tail0, own_base, carried_base, word, next, stream, bits, plane, count, a, b;
  .reg .pred p;

  ld.param.u64 page, [first_page];
  cvta.to.global.u64 page, page;
  mov.u32 a, %ctaid.y;
  mad.wide.u32 page, a, 2097152, page;

  // The column starts in one of the four layers of its block's first plane, in this row's piece.
  mov.u32 thread, %tid.x;
  shr.u32 layer, thread, 7;
  and.b32 b, thread, 127;
  mov.u32 a, %ctaid.x;
  and.b32 word, a, 3;
  mad.lo.u32 b, word, 128, b;
  mad.lo.u32 b, layer, 512, b;
  shr.u32 a, a, 2;
  mad.lo.u32 b, a, 65536, b;
  mad.wide.u32 own, b, 4, page;
  add.u64 carried, own, 221184;  // 27 planes on

  // The tail is about to be overwritten.
  mov.u32 tail0, tail;
  mad.lo.u32 a, thread, 4, tail0;
  ld.global.u32 word, [carried];
  ld.global.u32 next, [carried + 8192];
  ld.global.u32 b, [carried + 16384];
  st.shared.u32 [a], word;
  st.shared.u32 [a + 2048], next;
  st.shared.u32 [a + 4096], b;
  ld.global.u32 next, [own];
  bar.sync 0;

  add.u32 own_base, tail0, layer;
  add.u32 carried_base, own_base, 108;
  mov.u32 stream, 0;
  mov.u32 bits, 0;
  mov.u32 plane, 0;
each_plane:
  mov.u32 word, next;
  ld.global.u32 next, [own + 8192];
  ld.shared.u8 b, [own_base];
  and.b32 a, word, 0x3ffffff;
  mad.lo.u32 a, b, 0x800000, a;
  shr.u32 b, word, 26;
  bfi.b32 a, b, a, 31, 1;
  st.global.u32 [own], a;
  add.u64 own, own, 8192;
  add.u32 own_base, own_base, 4;

  shr.u32 a, word, 27;
  shl.b32 a, a, bits;
  or.b32 stream, stream, a;
  add.u32 bits, bits, 5;
  setp.lt.u32 p, bits, 27;
  @p bra incomplete;
  ld.shared.u8 b, [carried_base];
  and.b32 a, stream, 0x3ffffff;
  mad.lo.u32 a, b, 0x800000, a;
  shr.u32 b, stream, 26;
  bfi.b32 a, b, a, 31, 1;
  st.global.u32 [carried], a;
  add.u64 carried, carried, 8192;
  add.u32 carried_base, carried_base, 4;
  shr.u32 stream, stream, 27;
  sub.u32 bits, bits, 27;
incomplete:
  add.u32 plane, plane, 1;
  setp.lt.u32 p, plane, 27;
  @p bra each_plane;
  bar.sync 0;

  ld.shared.u32 count, [tail0 + 128];
  min.u32 count, count, 1503;
each_patch:
  setp.ge.u32 p, thread, count;
  @p ret;
  mad.lo.u32 a, thread, 4, tail0;
  ld.shared.u32 word, [a + 132];
  and.b32 a, word, 0x1ffffc;
  mad.wide.u32 at, a, 1, page;
  and.b32 word, word, 0x7f800000;
  red.global.xor.b32 [at], word;
  add.u32 thread, thread, 512;
  bra each_patch;
}
)";

}  // namespace torchmem
