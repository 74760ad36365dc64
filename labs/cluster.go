package labs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"hydra/internal/base/problem"
	"hydra/internal/remote"
	"hydra/labs/internal/labfile"
)

// HostError is what went wrong on one host. The methods of Cluster join one for each.
type HostError struct {
	Host string
	Err  error
}

func (e *HostError) Error() string { return e.Host + ": " + e.Err.Error() }
func (e *HostError) Unwrap() error { return e.Err }

// Hosts returns the machines that the lab's file names. If there are any, the
// lab is run through Connect.
func (l *Lab) Hosts() []string {
	var names []string
	for _, host := range l.file.Hosts {
		names = append(names, host.Name)
	}
	return names
}

// Destination returns what ssh is given to reach a host, or "local" for this machine.
func (l *Lab) Destination(host string) string {
	part := l.file.On(host)
	if part != nil && part.Here.SSH != "" {
		return part.Here.SSH
	}
	own, _ := os.Hostname()
	if short, _, _ := strings.Cut(own, "."); strings.EqualFold(host, own) || strings.EqualFold(host, short) {
		return remote.ThisMachine
	}
	return host
}

func (l *Lab) requireOneHost() error {
	if len(l.file.Hosts) > 0 {
		return errors.New("the lab " + l.Name() + " names its hosts, so it is run through Connect")
	}
	return nil
}

// ConnectOptions say how a lab's hosts are reached.
type ConnectOptions struct {
	// Program is the path of a hydra binary of this package's version. Hosts that
	// lack it get a copy.
	Program string
	// Parallel is how many hosts are worked on at once; 0 for 32.
	Parallel int
	// Partial goes on without hosts that cannot be reached. Each later call reports them.
	Partial bool
	// Progress, if set, may be called from several goroutines at once.
	Progress func(Event)
}

// Cluster is a lab with hydra running on each of its hosts, through the system's ssh.
type Cluster struct {
	lab      *Lab
	members  []*member
	parallel int
}

type member struct {
	*labfile.Host
	// index is its place in the file.
	index int
	ssh   *remote.Host
	agent *remote.Agent
	// absent says why it has no agent.
	absent error
}

// Connect checks that every host can be reached, gives root, and runs the program,
// and only then copies that where it is missing.
func (l *Lab) Connect(ctx context.Context, options ConnectOptions) (*Cluster, error) {
	program, err := remote.ReadProgram(options.Program)
	if err != nil {
		return nil, err
	}
	c := &Cluster{lab: l, parallel: cmp.Or(max(options.Parallel, 0), 32)}
	for i, host := range l.file.Hosts {
		c.members = append(c.members, &member{Host: host, index: i})
	}
	surveys := make([]*remote.Survey, len(c.members))
	for _, stage := range []func() error{
		func() error {
			return c.each(func(m *member) error {
				if m.ssh, m.absent = remote.Reach(l.Destination(m.Name)); m.absent == nil {
					surveys[m.index], m.absent = m.ssh.Survey(ctx, program)
				}
				return m.absent
			})
		},
		func() error { return c.refuseTwins(surveys) },
		func() error {
			return c.each(func(m *member) error {
				if surveys[m.index].LacksProgram() && options.Progress != nil {
					options.Progress(Event{Host: m.Name, Message: "copy hydra to " + remote.ProgramDir, Finished: true})
				}
				m.agent, m.absent = surveys[m.index].Start(ctx)
				return m.absent
			})
		},
	} {
		if err := stage(); ctx.Err() != nil || (err != nil && !options.Partial) {
			c.Close()
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
	return c, nil
}

// refuseTwins keeps one machine's two parts from undoing each other.
func (c *Cluster) refuseTwins(surveys []*remote.Survey) error {
	names := map[string]string{}
	for i, survey := range surveys {
		if m := c.members[i]; survey != nil && names[survey.Boot] != "" {
			m.absent = problem.Input("it is the same machine as "+names[survey.Boot], "list each machine once")
		} else if survey != nil {
			names[survey.Boot] = m.Name
		}
	}
	return c.each(func(*member) error { return nil })
}

// each works on the hosts side by side. One that fails does not stop the others.
func (c *Cluster) each(work func(*member) error) error {
	errs := make([]error, len(c.members))
	var all errgroup.Group
	all.SetLimit(c.parallel)
	for i, m := range c.members {
		all.Go(func() error {
			err := m.absent
			if err == nil {
				err = work(m)
			}
			if err != nil {
				errs[i] = &HostError{m.Name, err}
			}
			return nil
		})
	}
	_ = all.Wait() // the errors are in errs
	return errors.Join(errs...)
}

func (m *member) call(ctx context.Context, op string, request, reply any, options Options) error {
	return m.agent.Call(ctx, op, request, reply, func(body json.RawMessage) {
		var event Event
		if json.Unmarshal(body, &event) == nil {
			event.Host = m.Name
			options.report(event)
		}
	})
}

// Snapshots returns what `hydra snapshot` writes on each host that answers, by its name.
func (c *Cluster) Snapshots(ctx context.Context) (map[string][]byte, error) {
	var mu sync.Mutex
	snapshots := map[string][]byte{}
	return snapshots, c.each(func(m *member) error {
		snapshot, err := m.agent.Snapshot(ctx)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			snapshots[m.Name] = snapshot
		}
		return err
	})
}

// Close ends hydra on every host, and the connections.
func (c *Cluster) Close() {
	var all sync.WaitGroup
	for _, m := range c.members {
		all.Go(func() {
			if m.agent != nil {
				m.agent.Close()
			}
			if m.ssh != nil {
				m.ssh.Close()
			}
		})
	}
	all.Wait()
}
