// Package perftest reads the output of linux-rdma's perftest programs.
package perftest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"hydra/gpudirect/internal/memory"
	"hydra/internal/base/text"
)

// Row is the average bandwidth, or the typical latency, at one message size.
type Row struct {
	Bytes        int
	Gbps         float64
	Microseconds float64
}

// isPlausible keeps out what a garbled line can give, such as an infinite rate.
func (r Row) isPlausible() bool {
	return r.Bytes > 0 && r.Gbps >= 0 && !math.IsInf(r.Gbps, 0) && r.Microseconds >= 0
}

// failure is a run that went wrong, whatever figures it printed first.
type failure = memory.Trouble

const (
	completionError = "Completion with error"
	peerEnded       = "Failed to exchange data"
)

// BrokeOff says whether a run connected and then failed, as either side sees that.
func BrokeOff(err error) bool {
	failed, ok := errors.AsType[*failure](err)
	return ok && (strings.Contains(failed.Cause, completionError) || strings.Contains(failed.Cause, peerEnded))
}

var crash = &failure{Cause: "perftest crashed with a segmentation fault", Fix: "use --engine builtin, or another version of perftest"}

// Crashed says whether perftest itself broke, which tells nothing about the link.
func Crashed(err error) bool { return errors.Is(err, crash) }

// perftest's MB always meant MiB.
const gbpsPerMiB = 8 * (1 << 20) / 1e9

const (
	exitTimedOut = 124
	exitNotFound = 127
	exitSegfault = 139
	// exitTerminated is how BusyBox's timeout ends.
	exitTerminated = 143
)

const noCUDALibrary = "Failed to load CUDA library"

var unknownGPU = failure{Cause: "CUDA does not know the GPU", Fix: "check NVIDIA's driver with `nvidia-smi`"}

// LacksCUDA says that a run failed since perftest could not load CUDA.
func LacksCUDA(err error) bool { return err != nil && strings.Contains(err.Error(), noCUDALibrary) }

// complaints are perftest's messages, the most telling first.
var complaints = []struct {
	message string
	failure
}{
	{"Unsupported memory type", failure{Cause: "this perftest was built without CUDA", Fix: "use --engine builtin"}},
	{"unrecognized option", failure{Cause: "this perftest lacks an option, as it does without CUDA", Fix: "use --engine builtin"}},
	{noCUDALibrary, failure{Cause: "perftest does not find libcuda.so", Fix: "use --engine builtin"}},
	// Older versions then go on, with the first GPU.
	{"error from cuDeviceGetByPCIBusId", unknownGPU},
	{"cuDeviceGetByPCIBusId failed", unknownGPU},
	{"Couldn't allocate MR", failure{Cause: "memory could not be registered", Fix: "raise the locked-memory limit (`ulimit -l`); `hydra probe` says more"}},
	{"Did not detect devices", failure{Cause: "libibverbs finds no RDMA device", Fix: "install ibverbs-providers (or rdma-core) in the image"}},
	{"Unable to find the Infiniband/RoCE device", failure{Cause: "libibverbs does not find the RDMA device", Fix: "install ibverbs-providers (or rdma-core) in the image"}},
	{"state is Down", failure{Cause: "the RDMA port is down", Fix: "check the cable and, on InfiniBand, the subnet manager"}},
	{"Couldn't connect to", failure{Cause: "the peer cannot be reached over IP", Fix: "check that both sides are on one VLAN, and that their ports are cabled together"}},
	{"Unable to perform rdma_client", failure{Cause: "the RDMA connection manager cannot reach the peer", Fix: "check the addresses, and that no GUID is zero"}},
	{"Failed to modify QP", failure{Cause: "there is no RDMA route to the peer", Fix: "check that both sides have an address in one subnet"}},
	{completionError, failure{Cause: "an RDMA transfer failed on its way", Fix: "check that the MTU is the same along the path, and that the peer still runs"}},
	{peerEnded, failure{Cause: "the peer ended early or runs another perftest", Fix: "use one version of perftest on both sides"}},
}

// Read returns the rows of a test's text or JSON, or why it failed.
func Read(output string, exitCode int) ([]Row, error) {
	if failed := diagnose(output, exitCode); failed != nil {
		return nil, failed
	}
	if row, ok := readJSON(output); ok && row.isPlausible() {
		return []Row{row}, nil
	}
	var rows []Row
	var read func(fields []float64) Row
	bandwidth := func(toGbps float64) func([]float64) Row {
		return func(fields []float64) Row { return Row{Gbps: rounded(fields[3] * toGbps)} }
	}
	for line := range strings.Lines(output) {
		switch fields := numbersIn(line); {
		case strings.Contains(line, "BW average[Gb/sec]"):
			read = bandwidth(1)
		case strings.Contains(line, "BW average[MB/sec]"), strings.Contains(line, "BW average[MiB/sec]"):
			read = bandwidth(gbpsPerMiB)
		case strings.Contains(line, "t_typical[usec]"):
			read = func(fields []float64) Row { return Row{Microseconds: fields[min(4, len(fields)-1)]} }
		case strings.Contains(line, "t_avg[usec]"): // a timed run has only that
			read = func(fields []float64) Row { return Row{Microseconds: fields[2]} }
		case read != nil && len(fields) >= 4:
			row := read(fields)
			if row.Bytes = int(fields[0]); row.isPlausible() {
				rows = append(rows, row)
			}
		}
	}
	return rows, nil
}

func rounded(gbps float64) float64 { return math.Round(gbps*1e6) / 1e6 }

// numbersIn returns nil for a line that holds anything else.
func numbersIn(line string) (numbers []float64) {
	for _, field := range strings.Fields(line) {
		number, err := strconv.ParseFloat(field, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return nil
		}
		numbers = append(numbers, number)
	}
	return numbers
}

// readJSON goes by the message rate, since the file names no unit for its bandwidth.
func readJSON(output string) (Row, bool) {
	var file struct {
		Results struct{ MsgSize, MsgRate float64 }
	}
	if json.Unmarshal([]byte(output), &file) != nil || file.Results.MsgSize == 0 {
		return Row{}, false
	}
	return Row{Bytes: int(file.Results.MsgSize), Gbps: rounded(file.Results.MsgSize * file.Results.MsgRate * 8 / 1e3)}, true
}

// RouteIn says what memory a run shows that it used. An integrated GPU's is the host's.
func RouteIn(output string) string {
	switch {
	case !strings.Contains(output, "allocated GPU buffer") || strings.Contains(output, "CUDA device integrated: 1"):
		return memory.Host
	case strings.Contains(output, "using DMA-BUF") || strings.Contains(output, "ibv_reg_dmabuf_mr"):
		return memory.DMABUF
	}
	return memory.Peermem
}

func diagnose(output string, exitCode int) *failure {
	for _, complaint := range complaints {
		if strings.Contains(output, complaint.message) {
			return &failure{Cause: fmt.Sprintf("%s (perftest: %s)", complaint.Cause, complaint.message), Fix: complaint.Fix}
		}
	}
	switch exitCode {
	case 0:
		return nil
	case exitNotFound:
		return &failure{Cause: "perftest is not installed", Fix: "install the perftest package, or use --engine builtin"}
	case exitSegfault:
		return crash
	case exitTimedOut, exitTerminated:
		return &failure{Cause: "perftest did not finish in time", Fix: "check that the peer still runs, that the MTU is the same along the path, and that no other interface answers ARP for either end"}
	}
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return &failure{Cause: fmt.Sprintf("perftest ended with status %d: %s", exitCode, text.Line(strings.TrimSpace(lines[len(lines)-1]))), Fix: "run ib_write_bw by hand on both sides to see more"}
}
