package software

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"hydra/internal/host"
	"hydra/topology"
)

// HasNVIDIA is Read's second argument, for a host.
func HasNVIDIA(hardware *topology.Host) bool {
	for _, gpu := range hardware.GPUs() {
		if gpu.VendorID == topology.VendorNVIDIA {
			return true
		}
	}
	return false
}

// ReadLive is Read for this machine, with its kernel's log and its processes.
func ReadLive(state *host.State) *Facts {
	facts := Read(os.DirFS("/"), HasNVIDIA(state.Topology))
	facts.KernelLog, facts.QEMUMemlock = nil, map[int]uint64{}
	if size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil); err == nil {
		log := make([]byte, size)
		if length, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log); err == nil {
			facts.KernelLog = troubles(log[:length])
		}
	}
	for _, processes := range state.Holders {
		for _, process := range processes {
			limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", process.PID))
			if limit, known := Memlock(string(limits)); known && limit != Unlimited && strings.HasPrefix(process.Name, "qemu") {
				facts.QEMUMemlock[process.PID] = limit
			}
		}
	}
	return facts
}

// Unlimited is no limit on locked memory.
const Unlimited = ^uint64(0)

// Memlock reads the soft limit from the text of /proc/PID/limits.
func Memlock(limits string) (bytes uint64, known bool) {
	_, rest, _ := strings.Cut(limits, "Max locked memory")
	soft, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	if soft == "unlimited" {
		return Unlimited, true
	}
	bytes, err := strconv.ParseUint(soft, 10, 64)
	return bytes, err == nil
}
