package nccllog

import (
	"strings"
	"testing"
)

const prefix = "node1:411:502 [0] NCCL "

var examples = map[string]Event{
	"INFO Channel 00/0 : 0[1b000] -> 1[1b000] [send] via NET/IB/0/GDRDMA":                           ViaGPUDirect,
	"INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IBext_v8/0(3)/GDRDMA(PCI)/Shared":              ViaGPUDirect,
	"INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/0/GDRDMA":                        ViaGPUDirect,
	"INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/GPUDirectTCPX_v7/0/GDRDMA":                     ViaOtherNetwork,
	"INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/Shared":                                   SendStaged,
	"INFO Ring 00 : 8 -> 0 [receive] via NET/IB/0":                                                  ReceiveStaged,
	"INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/Socket/0":                                      ViaSockets,
	"INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct":                                          ViaThisMachine,
	"INFO NET/IB : No device found.":                                                                NoDevice,
	"INFO NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'":                                     CannotRegister,
	"INFO GPU Direct RDMA Disabled for GPU 1b000 / HCA 0 (distance 7 > 4)":                          TooFar,
	"WARN NET/IB : Got completion from peer 10.0.0.2<4711> with error 12, opcode 0, vendor err 129": RetriesExceeded,
	"WARN NET/IB: Got completion from peer 10.0.0.2<4711> with status=IBV_WC_RETRY_EXC_ERR(12)":     RetriesExceeded,
	"WARN NET/IB : Got completion with error 4, opcode 12, len 32, vendor err 81":                   ProtectionError,
	"WARN NET/IB: Got completion from peer 10.0.0.2<4711> with status=5 opcode=12 vendor err 249":   TransferFailed,
	"WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory":                        CannotLock,
	"WARN Call to ibv_reg_mr failed with error Bad address":                                         RegistrationError,
	"WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1":              CannotConnect,
	"WARN socketStartConnect: Connect to 172.17.0.1<4711> failed : Software caused abort":           PeerUnreachable,
	"WARN Cuda failure 802 'system not yet initialized'":                                            FabricNotReady,
	"INFO Failed to open libibverbs.so[.1]":                                                         NoLibrary,
	"INFO Count not open libibverbs.so.1":                                                           NoLibrary,
	"INFO Could not open libibverbs.so.1":                                                           NoLibrary,
	"WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1b000":                     DuplicateGPU,
	"WARN Multiple Ranks are using the same GPU/Partition.":                                         DuplicateGPU,
	"INFO NET/IB: Got completion with error (devIndex=0, wc->status=(IBV_WC_RETRY_EXC_ERR)12":       RetriesExceeded,
	"WARN Something new": OtherWarning,
}

func TestEachLineGivesItsEvent(t *testing.T) {
	for line, want := range examples {
		var log Log
		if !log.Add("step 1\n"+prefix+line+"\n") || len(log.Seen) != 1 || log.Seen[want] != (Sighting{1, prefix + line}) {
			t.Errorf("%s gives %v, want %s", line, log.Seen, want)
		}
	}
}

func TestWhatNCCLTriesAgainIsNoEvent(t *testing.T) {
	for _, line := range []string{
		"INFO Could not open libibverbs.so",
		"INFO Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, retrying 1/35 after 100 msec of sleep",
		"INFO socketPollConnect: connect to 10.0.0.2<4711> returned Connection refused, retrying (1/34) after sleep for 100 msec",
	} {
		if event, found := eventOf(prefix + line); found {
			t.Errorf("%s gives %q", line, event)
		}
	}
}

func TestOnlyItsConnectionsProveGPUDirect(t *testing.T) {
	var log Log
	for _, step := range []struct {
		line   string
		proves bool
	}{
		{"INFO NET/IB : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'", false},
		{"INFO Connected all rings, use ring PXN 0 GDR 1", false},
		{"INFO comm 0x1 rank 0 nRanks 16 nNodes 2 localRanks 8", false},
		{"INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA", true},
		{"INFO Channel 01/0 : 8[0] -> 0[0] [receive] via NET/IB/1", false},
	} {
		log.Add(prefix + step.line)
		if log.UsedGPUDirect() != step.proves {
			t.Errorf("after %q, UsedGPUDirect is %t", step.line, !step.proves)
		}
	}
	if log.Nodes != 2 || log.Add("a note about NCCL and its logs") {
		t.Errorf("got %d nodes, or prose was taken for a log", log.Nodes)
	}
}

func FuzzAdd(f *testing.F) {
	for line := range examples {
		f.Add(prefix + line)
	}
	f.Add(`{"header":{"nnodes":1},"metadata":{"inspector_output_format_version":"v4.0"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var log Log
		if found := log.Add(text); found != (log.Seen != nil) || log.UsedGPUDirect() && !strings.Contains(text, "/GDRDMA") {
			t.Errorf("found is %t, with %+v", found, log)
		}
	})
}
