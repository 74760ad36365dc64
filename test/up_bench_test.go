//go:build rig

package test

import (
	"strings"
	"testing"

	"hydra/test/internal/testhost"
)

// With user data, up waits until cloud-init has ended, which the console also tells without any polling.
const timedLab = "name: timed\n" + oneNetwork + "vms: {vm1: {image: prepared, cpus: 1, memory: 1GiB, user_data: {runcmd: [sync]}}}\n"

// awaitBoot defines a function that prints when QEMU started, and when cloud-init ended.
const awaitBoot = `await_boot() {
	grep -qam 1 'Cloud-init .* finished' < <(timeout 20m tail -n +1 -F /var/log/libvirt/qemu/timed-vm1-console.log 2>/dev/null)
	local end=$EPOCHREALTIME
	echo $(stat -c %.6Y /run/libvirt/qemu/timed-vm1.pid) $end
	pkill -f '^tail .*timed-vm1' || true
}
`

// bootAlone boots hydra's own domain with virsh. The first start ends in the firmware, so the disk is still new.
const bootAlone = awaitBoot + `hydra up --no-wait /root/timed.yaml >/dev/null; virsh destroy timed-vm1 >/dev/null
virsh start timed-vm1 >/dev/null; await_boot`

// bootByUp prints the times of the boot, and then those of up.
const bootByUp = awaitBoot + `await_boot &
start=$EPOCHREALTIME; hydra up --timeout 20m /root/timed.yaml >/dev/null; end=$EPOCHREALTIME
wait $!; echo $start $end`

// The image is baked, so that no installation lengthens the boot and hides what up adds to it.
// The boot that up waited for shows what up adds around a boot. The boot alone also shows how much its waiting slows one.
func BenchmarkUpAgainstBoot(b *testing.B) {
	h := start(b, testhost.Sandbox, "debian-13", "debian-13")
	b.Cleanup(h.Close)
	h.Run(b, "hydra up --timeout 20m "+writeStockLab(b, h, "first", "debian-13.qcow2", "192.168.100.0/24"))
	h.Run(b, "hydra image bake first vm1 prepared --timeout 20m; hydra down --purge first")
	h.Write(b, "/root/timed.yaml", timedLab)
	var ups, sameBoots, bootsAlone []float64
	ways := [2]func(){
		func() {
			boot, up, _ := strings.Cut(h.Run(b, bootByUp), "\n")
			sameBoots, ups = append(sameBoots, elapsed(b, boot)), append(ups, elapsed(b, up))
		},
		func() { bootsAlone = append(bootsAlone, elapsed(b, h.Run(b, bootAlone))) },
	}
	for round := 0; b.Loop(); round++ {
		for _, way := range []int{round % 2, 1 - round%2} {
			ways[way]()
			h.Run(b, "hydra down --purge timed")
		}
	}
	b.Logf("seconds for up %.1f, for its guest's boot %.1f, and for a boot alone %.1f", ups, sameBoots, bootsAlone)
	b.ReportMetric(median(ups), "hydra-s")
	b.ReportMetric(median(sameBoots), "same-boot-s")
	b.ReportMetric(median(bootsAlone), "boot-alone-s")
	reportRatio(b, "hydra/same-boot", ups, sameBoots)
	reportRatio(b, "hydra/boot-alone", ups, bootsAlone)
}
