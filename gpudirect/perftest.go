package gpudirect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"hydra/gpudirect/internal/memory"
	"hydra/gpudirect/internal/perftest"
)

const (
	pilotMessages = 200
	// Below slowGbps the pilot itself lasts long enough to be the figure.
	slowGbps = 0.2
	// patientTimeout waits 1 s to resend, where perftest's own waits 67 ms.
	patientTimeout, usualTimeout = 18, 14
)

type perftestEngine struct{ *ladder }

func perftestHas(e *end, route string) bool {
	return strings.Contains(e.perftestHelp, "--use_cuda_bus_id") && (route != memory.DMABUF || strings.Contains(e.perftestHelp, "--use_cuda_dmabuf"))
}

var errNoData = &memory.Trouble{Cause: "perftest reported no data moved", Fix: "check that both sides have one MTU, and that the host is not overloaded"}

func (p *perftestEngine) measure(ctx context.Context, t test) (float64, error) {
	run := func(options ...string) (float64, error) {
		rows, err := p.rows(ctx, t, append(options, "-s", strconv.Itoa(t.messageBytes)))
		if err != nil {
			return 0, err
		}
		last := rows[len(rows)-1]
		return max(last.Gbps, last.Microseconds), nil
	}
	if t.latency {
		return run("-n", map[bool]string{true: "5000", false: "100"}[p.hardware])
	}
	// A timed run counts only what completes within its middle seconds, which on a
	// very slow link may be nothing. So software first times a fixed number.
	if !p.hardware {
		if gbps, err := run("-n", strconv.Itoa(max(pilotMessages, p.options.Depth))); err != nil || gbps < slowGbps {
			return gbps, err
		}
	}
	return run("-D", strconv.Itoa(max(2, int(p.options.Duration.Seconds()))))
}

// sweep leaves software out, where the largest of perftest's sizes would take minutes.
func (p *perftestEngine) sweep(ctx context.Context, t test) (map[int]float64, error) {
	if !p.hardware {
		return nil, nil
	}
	rows, err := p.rows(ctx, t, []string{"-a", "-n", strconv.Itoa(max(1000, p.options.Depth))})
	bySize := map[int]float64{}
	for _, row := range rows {
		bySize[row.Bytes] = row.Gbps
	}
	return bySize, err
}

func (p *perftestEngine) connect(ctx context.Context) error {
	_, err := p.rows(ctx, test{route: memory.Host}, []string{"-R", "-n", "100", "-s", "1024"})
	return err
}

// loadsCUDA tries it, since a perftest that loads CUDA at run time lists its flags either way.
func (p *perftestEngine) loadsCUDA(ctx context.Context) bool {
	for _, route := range gpuRoutes {
		if p.closed[route] == nil {
			_, err := p.rows(ctx, test{route: route}, []string{"-n", strconv.Itoa(max(pilotMessages, p.options.Depth)), "-s", "1024"})
			return !perftest.LacksCUDA(err)
		}
	}
	return true
}

func (p *perftestEngine) rows(ctx context.Context, t test, options []string) (rows []perftest.Row, err error) {
	for range 3 {
		rows, err = p.once(ctx, t, options)
		// With -R its client can connect before its server listens, and then crash.
		if perftest.Crashed(err) {
			continue
		}
		// Software answers only when it gets a CPU, which a busy host may not give it
		// in time. Waiting longer costs bandwidth, so it comes second.
		if !p.hardware && perftest.BrokeOff(err) && !slices.Contains(options, "-u") {
			options = append(options, "-u", strconv.Itoa(patientTimeout))
		} else if !errors.Is(err, errNoData) { // a busy host also spoils perftest's measuring of the clock
			break
		}
	}
	if a, b := p.ends[0], p.ends[1]; perftest.BrokeOff(err) && a.perftestVersion != b.perftestVersion {
		err = fmt.Errorf("%w; perftest is %s on %s and %s on %s", err, a.perftestVersion, a.Name, b.perftestVersion, b.Name)
	}
	return rows, err
}

func (p *perftestEngine) once(ctx context.Context, t test, options []string) (rows []perftest.Row, err error) {
	client, server := p.sides(t)
	port := freePort(server)
	options = append(slices.Clone(options), "-p", strconv.Itoa(port))
	address := "127.0.0.1"
	if server.Address.IsValid() {
		address = server.Address.String()
	}
	err = p.serve(ctx, func(ctx context.Context) error {
		_, err := p.runOn(ctx, server, t, options) // it only repeats the client's figures
		return err
	}, func(ctx context.Context) (err error) {
		if err := p.awaitListener(ctx, server, port, slices.Contains(options, "-R")); err != nil {
			return err
		}
		rows, err = p.runOn(ctx, client, t, append(slices.Clone(options), address))
		return err
	})
	if err == nil && (len(rows) == 0 || max(rows[0].Gbps, rows[0].Microseconds) <= 0) {
		err = fmt.Errorf("%s: %w", client.Name, errNoData)
	}
	return rows, err
}

// freePort chooses below the ephemeral range, where only listeners take ports.
func freePort(server *end) int {
	for {
		if port := 19000 + rand.IntN(10000); !strings.Contains(server.listeners, fmt.Sprintf(":%04X ", port)) {
			return port
		}
	}
}

func (p *perftestEngine) runOn(ctx context.Context, e *end, t test, options []string) ([]perftest.Row, error) {
	program := map[bool]string{false: "ib_write_bw", true: "ib_read_bw"}[t.read]
	if t.latency {
		program = "ib_read_lat"
	}
	// MiB/s is left as the unit: in Gb/s, two decimals would round a slow link to nothing.
	command := []string{"timeout", strconv.Itoa(int(p.options.limit().Seconds())), program, "-F", "-d", e.Device}
	if !slices.Contains(options, "-R") {
		command = append(command, "-x", strconv.Itoa(e.GIDIndex))
	}
	if !t.latency && !slices.Contains(options, "-R") {
		command = append(command, "-q", strconv.Itoa(p.options.QueuePairs), "-t", strconv.Itoa(p.options.Depth))
	}
	if p.options.StrictOrdering && strings.Contains(e.perftestHelp, "--disable_pcie_relaxed") {
		command = append(command, "--disable_pcie_relaxed")
	}
	if t.route != memory.Host {
		command = append(command, "--use_cuda_bus_id="+e.GPU)
	}
	if t.route == memory.DMABUF {
		command = append(command, "--use_cuda_dmabuf")
	}
	output, exitCode, err := e.run(ctx, append(command, options...)...)
	if err != nil {
		return nil, err
	}
	rows, err := perftest.Read(output, exitCode)
	if used := perftest.RouteIn(output); err == nil && used != t.route {
		err = &memory.Trouble{Cause: fmt.Sprintf("perftest was asked for the route %s, and its output shows %s", t.route, used), Fix: "use --engine builtin"}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.Name, err)
	}
	return rows, nil
}

// awaitListener watches the kernel's tables: perftest prints its banner before it
// listens, and takes a probing connection for its client.
func (p *perftestEngine) awaitListener(ctx context.Context, server *end, port int, byConnectionManager bool) error {
	script := fmt.Sprintf(`until grep -qs ":%04X [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6; do sleep 0.2; done`, port)
	if byConnectionManager {
		// Without the rdma tool there is no table to watch.
		script = fmt.Sprintf(`PATH=$PATH:/usr/sbin:/sbin; command -v rdma >/dev/null || exec sleep 3
			until rdma resource show cm_id | grep -q "LISTEN.*:%d "; do sleep 0.2; done`, port)
	}
	_, exitCode, err := server.run(ctx, "timeout", strconv.Itoa(int(p.options.limit().Seconds())), "sh", "-c", script)
	if err == nil && exitCode != 0 {
		err = errors.New(server.Name + ": perftest did not start to listen")
	}
	return err
}
