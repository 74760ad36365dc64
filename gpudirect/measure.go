package gpudirect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"hydra/gpudirect/internal/perftest"
)

// Verdict is what a measurement proves.
type Verdict string

// The verdicts.
const (
	// HostMemory is RDMA in the NICs, between the hosts' or guests' own memory.
	HostMemory Verdict = "host-memory"
	// SoftRoCE is RDMA in software on at least one side.
	SoftRoCE    Verdict = "softroce"
	Failed      Verdict = "failed"
	NotMeasured Verdict = "not-measured"
)

// Endpoint is one side of a measurement.
type Endpoint struct {
	Name     string
	Address  netip.Addr
	Device   string
	GIDIndex int
	// Hardware says that Device is a NIC's own RDMA.
	Hardware bool
	// Run runs a command there without a shell, and ends it when ctx ends. It
	// returns everything printed; the error is for a command that could not run.
	Run func(ctx context.Context, command ...string) (output string, exitCode int, err error)
}

// Result is one measurement.
type Result struct {
	Verdict Verdict `json:"verdict"`
	Engine  string  `json:"engine"`
	// Gbps is nil unless data moved and both sides ended well.
	Gbps         *float64 `json:"gbps"`
	Operation    string   `json:"operation"`
	Memory       string   `json:"memory"`
	MessageBytes int      `json:"message_bytes"`
	// Cause and Fix explain a result without a figure.
	Cause string `json:"cause,omitempty"`
	Fix   string `json:"fix,omitempty"`
}

const (
	messageBytes = 64 << 10
	pilotWrites  = 200
	testSeconds  = 4
	// Below slowGbps the pilot itself lasts long enough to be the figure.
	slowGbps = 0.2
	// limitSeconds bounds each program where it runs, even if hydra dies.
	limitSeconds = 90
)

// Unmeasured returns the result of a test that did not get as far as a figure.
func Unmeasured(verdict Verdict, cause, fix string) Result {
	return Result{Verdict: verdict, Engine: "perftest", Operation: "write", Memory: "host", MessageBytes: messageBytes, Cause: cause, Fix: fix}
}

// Measure has the client write to the server's host memory with perftest.
func Measure(ctx context.Context, server, client Endpoint) Result {
	ctx, cancel := context.WithTimeout(ctx, 3*limitSeconds*time.Second)
	defer cancel()
	gbps, err := measure(ctx, server, client)
	if err != nil {
		if failure, ok := errors.AsType[*perftest.Failure](err); ok {
			return Unmeasured(Failed, err.Error(), failure.Fix)
		}
		return Unmeasured(Failed, err.Error(), "see `hydra status`, and run `hydra up` to repair the lab")
	}
	result := Unmeasured(SoftRoCE, "", "")
	if server.Hardware && client.Hardware {
		result.Verdict = HostMemory
	}
	result.Gbps = &gbps
	return result
}

func measure(ctx context.Context, server, client Endpoint) (float64, error) {
	if err := client.reach(ctx, server.Address); err != nil {
		return 0, err
	}
	gbps, err := pilotThenTimed(ctx, server, client)
	if perftest.BrokeOff(err) && (!server.Hardware || !client.Hardware) {
		// Software answers only when it gets a CPU, which a busy host may not give it
		// in time. Waiting 1 s to resend, not 67 ms, costs bandwidth, so it comes second.
		return pilotThenTimed(ctx, server, client, "-u", "18")
	}
	return gbps, err
}

// pilotThenTimed first times a fixed number of writes. A timed run counts only
// those that complete within its middle seconds, which on a very slow link may be none.
func pilotThenTimed(ctx context.Context, server, client Endpoint, options ...string) (float64, error) {
	gbps, err := writeBandwidth(ctx, server, client, append(options, "-n", strconv.Itoa(pilotWrites)))
	if err != nil || gbps < slowGbps {
		return gbps, err
	}
	return writeBandwidth(ctx, server, client, append(options, "-D", strconv.Itoa(testSeconds)))
}

// reach spares the minutes that perftest takes to give up on a silent peer. It
// objects only to ping's own "no reply", since an image may lack ping.
func (e Endpoint) reach(ctx context.Context, peer netip.Addr) error {
	const noReply = 1
	_, exitCode, err := e.Run(ctx, "sh", "-c", `ping -c 1 -w 10 "$1"`, "sh", peer.String())
	if err == nil && exitCode == noReply {
		err = &perftest.Failure{
			Cause: peer.String() + " cannot be reached by ping",
			Fix:   "check that both sides are on one VLAN, that their ports are cabled together, and that no firewall is in the way",
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.Name, err)
	}
	return nil
}

var errNoData = &perftest.Failure{Cause: "perftest reported no data moved", Fix: "check that both sides have one MTU, and that the host is not overloaded"}

// writeBandwidth repeats a run that ends well and reports nothing, as perftest
// does when a busy host spoils its measuring of the CPU's clock.
func writeBandwidth(ctx context.Context, server, client Endpoint, options []string) (gbps float64, err error) {
	for range 3 {
		if gbps, err = writeOnce(ctx, server, client, options); !errors.Is(err, errNoData) {
			break
		}
	}
	return gbps, err
}

func writeOnce(ctx context.Context, server, client Endpoint, options []string) (float64, error) {
	// Below the ephemeral range, and unlikely to meet another run's server.
	port := 19000 + rand.IntN(10000)
	// Whichever side fails first explains the run, and ends the other.
	ctx, fail := context.WithCancelCause(ctx)
	served := make(chan struct{})
	defer func() { fail(nil); <-served }()
	go func() {
		defer close(served)
		if _, err := server.perftest(ctx, port, options); err != nil {
			fail(err)
		}
	}()

	var gbps float64
	err := server.awaitListener(ctx, port)
	if err == nil {
		gbps, err = client.perftest(ctx, port, options, server.Address.String())
	}
	if err != nil {
		fail(err)
	}
	<-served
	return gbps, context.Cause(ctx)
}

func (e Endpoint) perftest(ctx context.Context, port int, options []string, peer ...string) (float64, error) {
	// MiB/s is left as the unit: in Gb/s, two decimals would round a slow link to nothing.
	command := slices.Concat([]string{
		"timeout", strconv.Itoa(limitSeconds), "ib_write_bw", "-F", "-d", e.Device, "-x", strconv.Itoa(e.GIDIndex),
		"-p", strconv.Itoa(port), "-s", strconv.Itoa(messageBytes),
	}, options, peer)
	output, exitCode, err := e.Run(ctx, command...)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", e.Name, err)
	}
	rows, err := perftest.ReadBandwidth(output, exitCode)
	if err == nil && len(peer) > 0 && (len(rows) == 0 || rows[0].Gbps <= 0) {
		err = errNoData
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", e.Name, err)
	}
	if len(peer) == 0 {
		return 0, nil // the server only repeats the client's figures
	}
	return rows[0].Gbps, nil
}

// awaitListener watches the socket table: perftest prints its banner before it
// listens, and takes a probing connection for its client.
func (e Endpoint) awaitListener(ctx context.Context, port int) error {
	const script = `until grep -qs ":$1 [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6; do sleep 0.2; done`
	_, exitCode, err := e.Run(ctx, "timeout", strconv.Itoa(limitSeconds), "sh", "-c", script, "sh", fmt.Sprintf("%04X", port))
	if err == nil && exitCode != 0 {
		err = errors.New("perftest did not start to listen")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.Name, err)
	}
	return nil
}
