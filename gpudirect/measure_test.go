package gpudirect

import (
	"context"
	"slices"
	"strings"
	"testing"
)

const goodRun = ` #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]
 65536      5000             0.00               11920.93		   0.190735
`

// standIn answers for perftest on hardware that the rig cannot emulate. An exit
// code of -1 makes it run until it is ended.
func standIn(name string, hardware bool, output string, exitCode int) Endpoint {
	return Endpoint{Name: name, Hardware: hardware, Run: func(ctx context.Context, command ...string) (string, int, error) {
		if !slices.Contains(command, "ib_write_bw") {
			return "", 0, nil
		}
		if exitCode < 0 {
			<-ctx.Done()
			return "", 0, ctx.Err()
		}
		return output, exitCode, nil
	}}
}

func TestSoftwareOnEitherSideIsSoftRoCE(t *testing.T) {
	for hardware, want := range map[[2]bool]Verdict{{true, true}: HostMemory, {true, false}: SoftRoCE, {false, true}: SoftRoCE, {}: SoftRoCE} {
		got := Measure(t.Context(), standIn("server", hardware[0], goodRun, 0), standIn("client", hardware[1], goodRun, 0))
		if got.Verdict != want || got.Gbps == nil || *got.Gbps < 99.99 || *got.Gbps > 100.01 {
			t.Errorf("%v: got %+v", hardware, got)
		}
	}
}

func TestOnlySoftwareGetsASecondMorePatientTry(t *testing.T) {
	for hardware, want := range map[bool]Verdict{false: SoftRoCE, true: Failed} {
		busy := Endpoint{Hardware: hardware, Run: func(_ context.Context, command ...string) (string, int, error) {
			if slices.Contains(command, "ib_write_bw") && !slices.Contains(command, "-u") {
				return " Completion with error at client", 1, nil
			}
			return goodRun, 0, nil
		}}
		if got := Measure(t.Context(), standIn("server", true, goodRun, 0), busy); got.Verdict != want {
			t.Errorf("hardware %v: got %+v", hardware, got)
		}
	}
}

func TestAFailureHasItsCauseAndNoFigure(t *testing.T) {
	for want, sides := range map[string][2]Endpoint{
		"server: perftest is not installed": {standIn("server", true, "", 127), standIn("client", true, "", -1)},
		"client: the peer cannot be":        {standIn("server", true, "", -1), standIn("client", true, "Couldn't connect to 10.9.0.10:18515", 1)},
		"client: an RDMA write failed":      {standIn("server", true, "", -1), standIn("client", true, goodRun+" Completion with error at client", 0)},
		"client: perftest reported no data": {standIn("server", true, "", 0), standIn("client", true, strings.Replace(goodRun, "11920.93", "0.00", 1), 0)},
		"server: perftest ended with":       {standIn("server", true, "Segmentation fault", 139), standIn("client", true, goodRun, 0)},
	} {
		if got := Measure(t.Context(), sides[0], sides[1]); got.Verdict != Failed || got.Gbps != nil || !strings.HasPrefix(got.Cause, want) || got.Fix == "" {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
}
