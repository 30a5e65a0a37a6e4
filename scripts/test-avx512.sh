#!/bin/sh
# Usage: test-avx512.sh BUILD_FOLDER
# Boots Linux on the Skylake-X that Bochs emulates (qemu has no AVX-512) and runs the kernel tests
# there, exactly as they were built. The guest has no disk and no network; it reports over a serial
# port. KILN_TEST_SEEDS is the number of random graphs, and KILN_TEST_SECONDS the time limit.
set -eu

scripts=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
tests="test_random_graphs test_kernels"
seconds=${KILN_TEST_SECONDS:-1800}

if [ "$(uname -m)" != x86_64 ]; then
    echo "This runs the machine's own test programs, so it needs an x86-64 machine." >&2
    exit 1
fi

packages=$build/avx512/packages
"$scripts/unpack-packages.sh" amd64 "$packages" linux-image-cloud-amd64+ busybox-static isolinux \
    syslinux-common
busybox=$(find "$packages" -type f -path '*/bin/busybox')

run=$build/avx512/run
rm -rf "$run"
mkdir -p "$run/root/bin" "$run/disc"
cd "$run"

cp "$busybox" root/bin/
for test in $tests; do
    cp "$build/tests/$test" root/bin/
    ldd "root/bin/$test" | grep -o '/[^ ]*' | xargs cp --dereference --parents -t root
done
cat >root/init <<END
#!/bin/busybox sh
export KILN_TEST_ISA=avx512 KILN_TEST_SEEDS=${KILN_TEST_SEEDS:-40}
for test in $tests; do
    /bin/\$test
    echo "\$test exited with \$?"
done
/bin/busybox sleep 1 # for the serial port to drain
/bin/busybox poweroff -f
END
chmod +x root/init
(cd root && find . | "$busybox" cpio -o -H newc -R 0:0 2>/dev/null) >disc/initrd

cp "$packages"/boot/vmlinuz-* disc/linux
cp "$packages/usr/lib/ISOLINUX/isolinux.bin" "$packages/usr/lib/syslinux/modules/bios/ldlinux.c32" disc/
# Bochs 2.7 misreports the size of the compact register save area. Linux would notice and turn off
# AVX altogether, so it is told to use the standard area.
cat >disc/isolinux.cfg <<END
default linux initrd=initrd console=ttyS0,115200 quiet panic=-1 reboot=triple mitigations=off \
clearcpuid=xsaves,xsavec,pku cryptomgr.notests
END
xorriso -report_about SORRY -as mkisofs -quiet -o disc.iso -b isolinux.bin -no-emul-boot \
    -boot-load-size 4 -boot-info-table disc 2>xorriso.log || { cat xorriso.log >&2 && exit 1; }

cat >bochsrc <<END
cpu: model=corei7_skylake_x, ips=200000000, reset_on_triple_fault=0
memory: guest=512, host=512
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.log
display_library: term
sound: driver=dummy
speaker: enabled=0
clock: sync=none
log: bochs.log
panic: action=fatal
error: action=ignore
END
# Debian's Bochs starts in its debugger.
printf 'continue\nquit\n' >debugger
: >serial.log

echo "Running $tests under Bochs, for at most $seconds s; the output goes to $run/serial.log"
status=0
# Its status says nothing else: it reports even a clean power-off as a failure.
TERM=vt100 timeout --foreground -s KILL "$seconds" nice bochs -q -f bochsrc -rc debugger \
    </dev/null >bochs.out 2>&1 || status=$?
tr -d '\r' <serial.log | tee tests.log

fail() {
    [ $status != 137 ] || echo "Bochs was stopped after $seconds s; KILN_TEST_SECONDS sets that." >&2
    echo "test-avx512 failed: $1. The emulator's logs are in $run." >&2
    exit 1
}

for test in $tests; do
    grep -qx "$test exited with 0" tests.log || fail "$test did not pass"
done
[ "$(grep -cx 'checking the avx512 kernels' tests.log)" = "$(echo "$tests" | wc -w)" ] ||
    fail "the AVX-512 kernels were not used"
echo "The AVX-512 kernels passed."
