//go:build rig

package test

import (
	"fmt"
	"slices"
	"testing"
)

// keepForScript gives the script hydra's own domains, network and seeds, so that
// both boot the same guests. Making those by hand is not counted against it.
const keepForScript = `hydra up --timeout 10m vf-pair.yaml >/dev/null 2>&1
dir=/var/lib/libvirt/images/by-hand; mkdir $dir; cp /var/lib/libvirt/images/hydra-vf-pair/*.iso $dir
virsh net-dumpxml --inactive $(virsh net-list --name) >$dir/network.xml
for vm in 1 2; do
	virsh dumpxml --inactive vf-pair-vm$vm |
		sed "s/managed='no'/managed='yes'/; s,images/hydra-vf-pair,images/by-hand," >$dir/vm$vm.xml
done
ip link show ` + pf0 + ` | awk '$1 == "vf" && $2 < 2 { print $4 }' >$dir/macs
hydra down --purge vf-pair >/dev/null 2>&1`

const upByHand = `cd /var/lib/libvirt/images/by-hand; pf=` + pf0 + `
has_exited() {
	status=$(virsh qemu-agent-command $1 '{"execute":"guest-exec-status","arguments":{"pid":'$pid'}}')
	[[ $status != *'"exited":false'* ]]
}
ready() {
	pid=$(virsh qemu-agent-command $1 \
		'{"execute":"guest-exec","arguments":{"path":"grep","arg":["-q","ready","/run/hydra/state"]}}' | tr -dc 0-9) || return
	await "has_exited $1"
	[[ $status == *'"exitcode":0'* ]]
} 2>/dev/null
start=$EPOCHREALTIME
{
	ip link set $pf up
	echo 2 >/sys/class/net/$pf/device/sriov_numvfs
	virsh net-create network.xml
	for vm in 1 2; do
		ip link set $pf vf $((vm - 1)) mac $(sed -n ${vm}p macs) vlan 100
		qemu-img create -f qcow2 -F qcow2 -b ../debian-13.qcow2 vm$vm.qcow2
		virsh define vm$vm.xml
	done
	for vm in 1 2; do { virsh start vf-pair-vm$vm; await "ready vf-pair-vm$vm || ! sleep 1.8" 600; } & done
	wait
} >/dev/null
echo $start $EPOCHREALTIME
for vm in 1 2; do virsh -q "destroy vf-pair-vm$vm; undefine vf-pair-vm$vm"; rm vm$vm.qcow2; done >/dev/null
virsh -q net-destroy $(virsh net-list --name) >/dev/null; echo 0 >/sys/class/net/$pf/device/sriov_numvfs; ip link set $pf down`

const upByHydra = `start=$EPOCHREALTIME; hydra up --timeout 10m vf-pair.yaml >/dev/null 2>&1; echo $start $EPOCHREALTIME
hydra down --purge vf-pair >/dev/null 2>&1`

func BenchmarkUpAgainstScript(b *testing.B) {
	h := standard(b)
	b.Cleanup(func() { h.Run(b, "rm -r /var/lib/libvirt/images/by-hand") })
	h.Run(b, keepForScript)
	var seconds [2][]float64
	for b.Loop() {
		for way, script := range []string{upByHand, upByHydra} {
			seconds[way] = append(seconds[way], elapsed(b, h.Run(b, script)))
		}
	}
	b.Logf("seconds by script and by hydra: %.1f", seconds)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(seconds[0]), "script-s")
	b.ReportMetric(median(seconds[1]), "hydra-s")
	b.ReportMetric(median(seconds[1])/median(seconds[0]), "hydra/script")
}

// elapsed reads a line with two times.
func elapsed(b *testing.B, line string) float64 {
	b.Helper()
	var start, end float64
	if _, err := fmt.Sscan(line, &start, &end); err != nil {
		b.Fatal(err, line)
	}
	return end - start
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
