#pragma once

// For the datapath. Only what is inlined early has its structures kept in registers.
#define UHCA_INLINE [[gnu::always_inline]] inline
#define UHCA_INLINE_LAMBDA __attribute__((always_inline))
