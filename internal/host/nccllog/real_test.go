//go:build nccl

package nccllog

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// scripts/test-nccl runs this. NCCL rewords its messages, so each line here is made from a format in the real library.
func TestTheRealNCCLHasTheWordsThatAreRead(t *testing.T) {
	library, err := os.ReadFile(filepath.Join(os.Getenv("HYDRA_NCCL"), "libnccl.so.2"))
	if err != nil {
		t.Fatal(err)
	}
	says := func(want Event, level, format string, values ...any) {
		t.Helper()
		if !bytes.Contains(library, []byte(format)) {
			t.Errorf("NCCL no longer says %q", format)
		}
		line := prefix + level + " " + fmt.Sprintf(format, values...)
		if got, _ := eventOf(line); got != want {
			t.Errorf("%s gives %q, want %q", line, got, want)
		}
	}
	says(ViaGPUDirect, "INFO", "[send] via NET/%s/%d%s", "IB", 0, "/GDRDMA")
	says(ReceiveStaged, "INFO", "[receive] via NET/%s/%d", "IB", 0)
	says(ViaThisMachine, "INFO", "via P2P/%s", "CUMEM")
	says(ViaThisMachine, "INFO", "via SHM/direct")
	says(ChoseSockets, "INFO", "Using network %s", "Socket")
	says(NoLibrary, "INFO", "Could not open %s", "libibverbs.so.1")
	says(NoDevice, "INFO", "NET/IB : No device found.")
	says(GDRTurnedOff, "INFO", "%s set by environment to %s", "NCCL_NET_GDR_LEVEL", "LOC")
	says(CannotRegister, "INFO", "GPU Direct RDMA %s for HCA %d", "Disabled", 0)
	says(RetriesExceeded, "WARN", "Got completion from peer %s with status=%s(%d)", "10.0.0.2<4711>", "IBV_WC_RETRY_EXC_ERR", 12)
	says(ProtectionError, "INFO", "Got completion with error (devIndex=%d, wc->status=(%s)%d", 0, "IBV_WC_LOC_PROT_ERR", 4)
	says(CannotConnect, "WARN", "Call to ibv_modify_qp failed with %d %s", 110, "Connection timed out")
	says(CannotLock, "WARN", "Call to ibv_create_cq failed with error %s", "Cannot allocate memory")
	says(RegistrationError, "WARN", "Call to ibv_reg_dmabuf_mr failed with error %s", "Invalid argument")
	says(PortError, "WARN", "NET/IB : %s:%d Got non-fatal async event: %s", "mlx5_0", 1, "port error")
	says(NoInterface, "WARN", "Bootstrap : no socket interface found")
	says(PeerUnreachable, "WARN", "connect to %s returned %s, exceeded error retry count", "10.0.0.2<4711>", "No route to host")
	says(NoSharedMemory, "WARN", "Error while %s shared memory segment", "creating")
	says(DuplicateGPU, "WARN", "Multiple Ranks are using the same GPU")
}
