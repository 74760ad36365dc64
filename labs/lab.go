// Package labs brings a lab file to life, on the machine it runs on or on the hosts
// that the file names: it observes each host, places the VMs, plans the changes,
// applies them through a journal, and measures the result.
package labs

import (
	"time"

	"hydra/internal/base/problem"
	"hydra/internal/change/persist"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
)

// schema is the version of the JSON that this package's results encode to.
const schema = 1

// Lab is a checked lab file.
type Lab struct {
	file *labfile.Lab
	// stored is set when the lab comes with its files' contents: from the copy that
	// was saved for boot, or from the machine that drives its hosts.
	stored *persist.Lab
	// atBoot says that it is the saved copy.
	atBoot bool
}

// Load reads a lab file, and reports all its mistakes together.
func Load(path string) (*Lab, error) {
	file, err := labfile.Load(path)
	if err != nil {
		return nil, err
	}
	return &Lab{file: file}, nil
}

// Name is what Down, Status and Verify know the lab by.
func (l *Lab) Name() string { return l.file.Name }

func checkName(name string) error {
	if err := labfile.CheckName(name); err != nil {
		return problem.Input(err.Error(), "")
	}
	return nil
}

// Transport is the way in which a NIC gets RDMA.
type Transport string

// The transports. Only Hardware can be GPUDirect.
const (
	Hardware       Transport = record.Hardware
	SoftRoCEVF     Transport = record.SoftRoCEVF
	SoftRoCEVirtio Transport = record.SoftRoCEVirtio
	// SoftRoCE is on a host's own interface.
	SoftRoCE Transport = record.SoftRoCE
)

// Event is a piece of progress.
type Event struct {
	// Host is set in a lab that names its hosts.
	Host string
	// VM is empty for the host and the lab as a whole.
	VM      string
	Message string
	// Finished is false while the thing that Message names is under way.
	Finished bool
	// Bytes counts a download, and TotalBytes is its size if that is known.
	Bytes, TotalBytes int64
}

// Options apply to Up and Down.
type Options struct {
	// Progress, if set, may be called from several goroutines at once.
	Progress func(Event)
	// DryRun finds what would change, and changes nothing.
	DryRun bool
	// Purge makes Down delete the VMs' disks too.
	Purge bool
	// Persist makes Up bring the lab back at every boot, until it is taken down.
	Persist bool
	// BootTimeout is how long Up waits for a guest's RDMA, beside the time that it
	// spends installing; 0 for five minutes.
	BootTimeout time.Duration
	// NoWait makes Up return once the VMs are started, with nothing known of their guests.
	NoWait bool
	// Confirm is asked before Up restarts or removes a VM, and stops it with an
	// error. If it is nil, Up refuses such a plan.
	Confirm func(disruptions []string) error
	// Program is the path of a hydra binary for the guests to have; empty for none.
	Program string
}

func (o Options) report(event Event) {
	if o.Progress != nil {
		o.Progress(event)
	}
}
