//go:build gpu

package workload

import (
	"os"
	"strings"
	"testing"
	"time"
)

// machinesOnOneGPU returns machines that share this one's first GPU, and talk over loopback.
// NCCL takes processes with different host IDs for different machines, so it does not see that they have one GPU.
func machinesOnOneGPU(t *testing.T, hostIDs ...string) (machines []*testMachine) {
	libraries := strings.Trim(os.Getenv("HYDRA_NCCL")+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	for _, id := range hostIDs {
		m := newMachine(t, id)
		m.GPUs = 1
		m.env = []string{"CUDA_VISIBLE_DEVICES=0", "LD_LIBRARY_PATH=" + libraries}
		m.write("etc/environment", "NCCL_SOCKET_IFNAME=\"=lo\"\nNCCL_IB_HCA=\"=none:1\"\nNCCL_HOSTID="+id+"\n")
		machines = append(machines, m)
	}
	return machines
}

// scripts/test-gpu runs this with the real NCCL on a real GPU.
func TestOnAGPUAnAllReduce(t *testing.T) {
	t.Run("has the right sums, and fails for using TCP", func(t *testing.T) {
		got := runOn(t, NCCL, time.Minute, machinesOnOneGPU(t, "vm1", "vm2", "vm3")...)
		expect(t, got, "fail tcp", "uses TCP and not RDMA, since", "0 of the ")
		if len(got.Figures) != 1 || got.Figures[0].Ranks != 3 || *got.Figures[0].BusBandwidth <= 0 {
			t.Errorf("got %+v", got.Figures)
		}
		t.Log(got.Program, got.Evidence, got.Cause)
	})
	t.Run("names two ranks on one GPU", func(t *testing.T) {
		expect(t, runOn(t, NCCL, time.Minute, machinesOnOneGPU(t, "vm1", "vm1")...), "fail", "two ranks use one GPU")
	})
	t.Run("names an interface that is missing", func(t *testing.T) {
		machines := machinesOnOneGPU(t, "vm1", "vm2")
		machines[0].write("etc/environment", "NCCL_SOCKET_IFNAME=\"=absent0\"\n")
		expect(t, runOn(t, NCCL, time.Minute, machines...), "fail", "no interface to start on")
	})
	t.Run("names a GPU that CUDA does not offer", func(t *testing.T) {
		machines := machinesOnOneGPU(t, "vm1", "vm2")
		machines[1].env = append(machines[1].env, "CUDA_VISIBLE_DEVICES=")
		expect(t, runOn(t, NCCL, time.Minute, machines...), "fail", "vm2: CUDA does not offer the GPUs", "no device")
	})
}
