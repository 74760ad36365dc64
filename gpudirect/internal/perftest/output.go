// Package perftest reads the output of linux-rdma's perftest programs.
package perftest

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Row is the average bandwidth at one message size.
type Row struct {
	Bytes int
	Gbps  float64
}

// Failure is a run that went wrong, whatever figures it printed first.
type Failure struct {
	Cause, Fix string
}

func (f *Failure) Error() string { return f.Cause }

const (
	completionError = "Completion with error"
	peerEnded       = "Failed to exchange data"
)

// BrokeOff says whether a run connected and then failed, as either side sees that.
func BrokeOff(err error) bool {
	failure, ok := errors.AsType[*Failure](err)
	return ok && (strings.Contains(failure.Cause, completionError) || strings.Contains(failure.Cause, peerEnded))
}

// perftest's MB always meant MiB.
const gbpsPerMiB = 8 * (1 << 20) / 1e9

const (
	exitTimedOut = 124
	exitNotFound = 127
	// exitTerminated is how BusyBox's timeout ends.
	exitTerminated = 143
)

// complaints are perftest's messages, the most telling first.
var complaints = []struct {
	message string
	Failure
}{
	{"Couldn't allocate MR", Failure{"memory could not be registered", "raise the locked-memory limit (`ulimit -l`)"}},
	{"Did not detect devices", Failure{"libibverbs finds no RDMA device", "install ibverbs-providers (or rdma-core) in the image"}},
	{"Unable to find the Infiniband/RoCE device", Failure{"libibverbs does not find the RDMA device", "install ibverbs-providers (or rdma-core) in the image"}},
	{"state is Down", Failure{"the RDMA port is down", "check the cable and, on InfiniBand, the subnet manager"}},
	{"Couldn't connect to", Failure{"the peer cannot be reached over IP", "check that both sides are on one VLAN, and that their ports are cabled together"}},
	{"Unable to perform rdma_client", Failure{"the RDMA connection manager cannot reach the peer", "check the addresses, and that no GUID is zero"}},
	{"Failed to modify QP", Failure{"there is no RDMA route to the peer", "check that both sides have an address in one subnet"}},
	{completionError, Failure{"an RDMA write failed on its way", "check that the MTU is the same along the path, and that the peer still runs"}},
	{peerEnded, Failure{"the peer ended early or runs another perftest", "use one version of perftest on both sides"}},
}

// ReadBandwidth returns the rows of a bandwidth test, or a *Failure.
func ReadBandwidth(output string, exitCode int) ([]Row, error) {
	if failure := diagnose(output, exitCode); failure != nil {
		return nil, failure
	}
	var rows []Row
	var toGbps float64
	for line := range strings.Lines(output) {
		switch {
		case strings.Contains(line, "BW average[Gb/sec]"):
			toGbps = 1
		case strings.Contains(line, "BW average[MB/sec]"), strings.Contains(line, "BW average[MiB/sec]"):
			toGbps = gbpsPerMiB
		case toGbps != 0:
			if bytes, average, ok := parseRow(line); ok {
				rows = append(rows, Row{Bytes: bytes, Gbps: math.Round(average*toGbps*1e6) / 1e6})
			}
		}
	}
	return rows, nil
}

// parseRow reads: bytes, iterations, peak, average, message rate.
func parseRow(line string) (bytes int, average float64, ok bool) {
	fields := strings.Fields(line)
	if len(fields) < 5 {
		return 0, 0, false
	}
	bytes, bytesErr := strconv.Atoi(fields[0])
	average, err := strconv.ParseFloat(fields[3], 64)
	return bytes, average, bytesErr == nil && err == nil && !math.IsNaN(average) && !math.IsInf(average, 0)
}

func diagnose(output string, exitCode int) *Failure {
	for _, complaint := range complaints {
		if strings.Contains(output, complaint.message) {
			return &Failure{fmt.Sprintf("%s (perftest: %s)", complaint.Cause, complaint.message), complaint.Fix}
		}
	}
	switch exitCode {
	case 0:
		return nil
	case exitNotFound:
		return &Failure{"perftest is not installed", "install the perftest package in the image"}
	case exitTimedOut, exitTerminated:
		return &Failure{"perftest did not finish in time", "check that the peer still runs, and that the MTU is the same along the path"}
	}
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return &Failure{fmt.Sprintf("perftest ended with status %d: %s", exitCode, strings.TrimSpace(lines[len(lines)-1])), "run ib_write_bw by hand on both sides to see more"}
}
