/* An instruction that does nothing, and that every supported kernel emulates, so that a probe on it costs one trap. */
#pragma once

#ifdef __aarch64__
#define PROBE_SITE "adr x16, ."
#define PROBE_CLOBBERS "x16", "memory"
#else
#define PROBE_SITE "nop"
#define PROBE_CLOBBERS "memory"
#endif
