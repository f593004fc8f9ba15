/* Hides AVX-512, AMX and VNNI from one process, so that every library in it runs its AVX2 code. Linux on x86-64 only.
 *
 *   cc -O2 -shared -fPIC -o avx2.so benchmarks/avx2.c && LD_PRELOAD=$PWD/avx2.so python benchmarks/speed.py ...
 *
 * The kernel is asked to trap the CPUID instruction, and the trap answers with those features' bits cleared. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void answer(int number, siginfo_t *info, void *context) {
  greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (info->si_code != SI_KERNEL || *(unsigned short *)saved[REG_RIP] != 0xa20f) {
    signal(number, SIG_DFL); /* a real fault */
    return;
  }
  unsigned leaf = saved[REG_RAX], subleaf = saved[REG_RCX], a, b, c, d;
  syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
  if (leaf == 7 && subleaf == 0) b &= ~0xdc230000u, c &= ~0x5f42u, d &= ~0x3c0010cu;
  if (leaf == 7 && subleaf == 1) a = d = 0;
  saved[REG_RAX] = a, saved[REG_RBX] = b, saved[REG_RCX] = c, saved[REG_RDX] = d, saved[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
  if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) {
    perror("This CPU or kernel cannot trap CPUID");
    exit(1);
  }
}
