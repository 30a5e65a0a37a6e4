/* sum + a * b, with the bits of vec_fma, for inner loops that fill the registers. On x86 it names
 * the form of the instruction that leaves the sum where it is: given the choice, GCC moves sums
 * from register to register and ends up spilling one, whose reload then paces the loop. */
INLINE vec vec_accumulate(vec sum, vec a, vec b) {
#if defined(__FMA__) && LANES > 4 && !defined(KN_PLAIN_KERNELS)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}
