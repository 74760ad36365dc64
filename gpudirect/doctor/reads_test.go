package doctor

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"hydra/internal/host/capture"
)

// watchedFiles tells of each name that is asked for, whether or not the file exists.
// A folder that is listed has a slash at the end of its name.
type watchedFiles struct {
	fs.FS
	asked func(name string, contentToo bool)
}

func (w watchedFiles) Open(name string) (fs.File, error) {
	w.asked(name, true)
	return w.FS.Open(name)
}

func (w watchedFiles) ReadDir(name string) ([]fs.DirEntry, error) {
	w.asked(name+"/", true)
	return fs.ReadDir(w.FS, name)
}

func (w watchedFiles) Stat(name string) (fs.FileInfo, error) {
	w.asked(name, false)
	return fs.Stat(w.FS, name)
}

// isNamed says whether the patterns cover a read. Listing a folder also shows that it and its entries exist.
func isNamed(patterns []string, name string, contentToo bool) bool {
	covering := []string{name}
	if !contentToo {
		covering = append(covering, name+"/", path.Dir(name)+"/")
	}
	for _, pattern := range patterns {
		for _, plain := range capture.Alternatives(pattern) {
			for _, candidate := range covering {
				sameKind := strings.HasSuffix(plain, "/") == strings.HasSuffix(candidate, "/")
				if matches, _ := path.Match(plain, candidate); matches && sameKind {
					return true
				}
			}
		}
	}
	return false
}

// watchedReport examines a machine. It also returns a complaint for each file that
// was read by a check that does not name it, or outside the checks and is not in reportFiles.
func watchedReport(in input) (report *Report, complaints []string) {
	var e *exam
	in.Files = watchedFiles{in.Files, func(name string, contentToo bool) {
		switch {
		case e.check == nil && !isNamed(reportFiles, name, contentToo):
			complaints = append(complaints, "the report reads "+name+"; add it to reportFiles")
		case e.check != nil && !isNamed(e.check.Reads, name, contentToo):
			complaints = append(complaints, "the check "+e.check.Code+" reads "+name+"; add it to its Reads")
		}
	}}
	e = newExam(in)
	report = e.report()
	slices.Sort(complaints)
	return report, slices.Compact(complaints)
}

func TestACheckThatReadsAFileWithoutNamingItIsNoticed(t *testing.T) {
	original := checks
	t.Cleanup(func() { checks = original })
	checks = []Check{{
		Code:  "careless",
		Reads: []string{"proc/{cmdline,version}", "sys/module/", "sys/class/net/*"},
		run: func(e *exam) {
			e.text("proc/cmdline")
			e.exists("sys/module/ib_core")
			e.text("sys/module/ib_core")
			e.text("proc/absent")
			e.list("sys/class/net")
		},
	}}
	_, complaints := watchedReport(newServer(BareMetal).input(t))
	want := []string{
		"the check careless reads proc/absent; add it to its Reads",
		"the check careless reads sys/class/net/; add it to its Reads",
		"the check careless reads sys/module/ib_core; add it to its Reads",
	}
	if !slices.Equal(complaints, want) {
		t.Errorf("got %q", complaints)
	}
}

func TestNoCheckReadsAFileThatWaitsForADevicesLock(t *testing.T) {
	for _, name := range []string{"sriov_numvfs", "driver_override"} {
		if isNamed(snapshotFiles(), "sys/bus/pci/devices/0000:24:00.0/"+name, true) {
			t.Errorf("%s is read", name)
		}
	}
}
