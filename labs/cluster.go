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

// defaultParallel is how many hosts are worked on at once, unless the options say otherwise.
const defaultParallel = 32

// HostError is an error on one host. The methods of Cluster return one for each host that failed, joined with
// errors.Join.
type HostError struct {
	Host string
	Err  error
}

func (e *HostError) Error() string { return e.Host + ": " + e.Err.Error() }
func (e *HostError) Unwrap() error { return e.Err }

// Hosts returns the names of the hosts in the lab file. A lab that has any must be run through Connect.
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

// requireOneHost returns an error if the lab names its hosts, and so cannot be run directly on this machine.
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
	// Partial makes Connect go on without the hosts that cannot be reached. Every later call returns their errors.
	Partial bool
	// Progress, if set, receives events. It may be called from several goroutines at once.
	Progress func(Event)
}

// Cluster is a lab with hydra running on each of its hosts, through the system's ssh.
type Cluster struct {
	lab      *Lab
	members  []*member
	parallel int
}

// member is one host of a Cluster, with the connection to it.
type member struct {
	*labfile.Host
	// index is the host's position in the lab file.
	index  int
	ssh    *remote.Host
	survey *remote.Survey
	agent  *remote.Agent
	// connectErr says why the host has no agent.
	connectErr error
}

// Connect starts hydra on each of the lab's hosts. It first checks that every host can be reached, gives root
// and can run the program. Only then does it copy the program to the hosts that lack it.
func (l *Lab) Connect(ctx context.Context, options ConnectOptions) (*Cluster, error) {
	program, err := remote.ReadProgram(options.Program)
	if err != nil {
		return nil, err
	}
	c := &Cluster{lab: l, parallel: cmp.Or(max(options.Parallel, 0), defaultParallel)}
	for i, host := range l.file.Hosts {
		c.members = append(c.members, &member{Host: host, index: i})
	}
	for _, stage := range []func() error{
		func() error { return c.surveyHosts(ctx, program) },
		c.refuseDuplicateHosts,
		func() error { return c.startAgents(ctx, options.Progress) },
	} {
		if err := stage(); ctx.Err() != nil || (err != nil && !options.Partial) {
			c.Close()
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
	return c, nil
}

// surveyHosts connects to each host and inspects it, without changing it.
func (c *Cluster) surveyHosts(ctx context.Context, program *remote.Program) error {
	return c.each(func(m *member) error {
		m.ssh, m.connectErr = remote.Reach(c.lab.Destination(m.Name))
		if m.connectErr == nil {
			m.survey, m.connectErr = m.ssh.Survey(ctx, program)
		}
		return m.connectErr
	})
}

// refuseDuplicateHosts fails each host that is the same machine as an earlier one, because their two parts of
// the lab would undo each other. It returns the errors of all the hosts that have failed so far.
func (c *Cluster) refuseDuplicateHosts() error {
	nameByBootID := map[string]string{}
	for _, m := range c.members {
		if m.survey == nil {
			continue
		}
		if earlier := nameByBootID[m.survey.Boot]; earlier != "" {
			m.connectErr = problem.Input("it is the same machine as "+earlier, "list each machine once")
		} else {
			nameByBootID[m.survey.Boot] = m.Name
		}
	}
	return c.each(func(*member) error { return nil })
}

// startAgents starts hydra on each host, after copying it to those that lack it. progress may be nil.
func (c *Cluster) startAgents(ctx context.Context, progress func(Event)) error {
	return c.each(func(m *member) error {
		if m.survey.LacksProgram() && progress != nil {
			progress(Event{Host: m.Name, Message: remote.CopyMessage, Finished: true})
		}
		m.agent, m.connectErr = m.survey.Start(ctx)
		return m.connectErr
	})
}

// each calls work for the hosts in parallel, and joins their errors. A host that fails does not stop the others. A
// host that could not be connected is skipped, and gives the error that it had then.
func (c *Cluster) each(work func(*member) error) error {
	errs := make([]error, len(c.members))
	var all errgroup.Group
	all.SetLimit(c.parallel)
	for i, m := range c.members {
		all.Go(func() error {
			err := m.connectErr
			if err == nil {
				err = work(m)
			}
			if err != nil {
				errs[i] = &HostError{Host: m.Name, Err: err}
			}
			return nil
		})
	}
	_ = all.Wait() // the errors are in errs
	return errors.Join(errs...)
}

// call makes one call to the hydra on this host, and reports its events under the host's name.
func (m *member) call(ctx context.Context, op string, request, reply any, options Options) error {
	return m.agent.Call(ctx, op, request, reply, func(body json.RawMessage) {
		var event Event
		if json.Unmarshal(body, &event) == nil {
			event.Host = m.Name
			options.report(event)
		}
	})
}

// Snapshots returns the output of `hydra snapshot` on each host that answers, by the host's name.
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

// Close stops hydra on every host, and closes the connections.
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
