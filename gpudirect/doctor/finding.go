package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/text"
)

// Status is a finding's outcome.
type Status string

// The statuses, gravest first.
const (
	Fail    Status = "fail"
	Warn    Status = "warn"
	Unknown Status = "unknown"
	Pass    Status = "pass"
)

// Statuses lists them in that order.
var Statuses = []Status{Fail, Warn, Unknown, Pass}

// Finding is one cause, with everything that it affects.
type Finding struct {
	// Host is set in a report on several.
	Host   string `json:"host,omitempty"`
	Code   string `json:"code"`
	Status Status `json:"status"`
	// Subject is the devices, domains or "host", separated by commas.
	Subject  string `json:"subject"`
	Summary  string `json:"summary"`
	Evidence string `json:"evidence"`
	// Fix can be pasted into a shell; what is no command is a comment.
	Fix    string `json:"fix"`
	Reboot bool   `json:"reboot"`
	// Fixable is false where only other hardware would help.
	Fixable bool `json:"fixable"`
	// Repairs are what --fix would do.
	Repairs []Repair `json:"repairs,omitempty"`
	// StopsUp says that the lab could not come up.
	StopsUp bool `json:"-"`
}

// note is a finding about one subject.
type note struct {
	Finding
	// each is a command for every subject, which it calls $d.
	each string
}

const wholeHost = "host"

func (e *exam) add(status Status, subject, summary string) *note {
	n := &note{Finding: Finding{
		Code: e.check.Code, Status: status, Subject: subject, Summary: summary, Fixable: true, StopsUp: status == Fail && e.check.Up == Refuses,
	}}
	e.notes = append(e.notes, n)
	return n
}

func (e *exam) pass(subject, format string, args ...any) {
	e.add(Pass, subject, e.check.Passes).because(format, args...)
}

func (e *exam) unknown(subject, reason string) *note {
	return e.add(Unknown, subject, "not known whether "+e.check.Passes).because("%s", reason)
}

func (e *exam) warn(subject, summary string) *note { return e.add(Warn, subject, summary) }
func (e *exam) fail(subject, summary string) *note { return e.add(Fail, subject, summary) }

// failIf warns where the trouble does not bite yet.
func (e *exam) failIf(bites bool, subject, summary string) *note {
	if bites {
		return e.fail(subject, summary)
	}
	return e.warn(subject, summary)
}

func (n *note) because(format string, args ...any) *note {
	n.Evidence = fmt.Sprintf(format, args...)
	return n
}

func (n *note) fix(lines ...string) *note { n.Fix = strings.Join(lines, "\n"); return n }

func (n *note) fixEach(command string) *note { n.each = command; return n }

func (n *note) reboot() { n.Reboot = true }

func (n *note) unfixable() { n.Fixable = false }

func (n *note) repair(repair Repair) *note { n.Repairs = append(n.Repairs, repair); return n }

// merge makes one finding of the notes with one cause. What cannot be fixed comes
// first, and then the gravest; within those, the checks go from cause to effect.
func merge(notes []*note) (findings []Finding) {
	type cause struct{ code, status, summary string }
	groups, order := map[cause][]*note{}, []cause{}
	for _, n := range notes {
		key := cause{n.Code, string(n.Status), n.Summary}
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], n)
	}
	for _, key := range order {
		findings = append(findings, combine(groups[key]))
	}
	rank := func(f Finding) int {
		if !f.Fixable {
			return -1
		}
		return slices.Index(Statuses, f.Status)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(rank(a), rank(b)) })
	return findings
}

func combine(notes []*note) Finding {
	distinct := func(of func(*note) string) (texts []string) {
		seen := map[string]bool{"": true}
		for _, n := range notes {
			for line := range strings.SplitSeq(text.Lines(of(n)), "\n") {
				if !seen[line] {
					seen[line], texts = true, append(texts, line)
				}
			}
		}
		return texts
	}
	finding := notes[0].Finding
	subjects := distinct(func(n *note) string { return n.Subject })
	fixes := distinct(func(n *note) string { return n.Fix })
	if each := notes[0].each; each != "" && len(subjects) == 1 {
		fixes = slices.Insert(fixes, 0, strings.ReplaceAll(each, "$d", subjects[0]))
	} else if each != "" {
		fixes = slices.Insert(fixes, 0, "for d in "+strings.Join(subjects, " ")+"; do "+each+"; done")
	}
	finding.Subject, finding.Summary, finding.Fix = strings.Join(subjects, ", "), text.Lines(finding.Summary), strings.Join(fixes, "\n")
	finding.Evidence, finding.Repairs = strings.Join(distinct(func(n *note) string { return n.Evidence }), "\n"), nil
	for _, n := range notes {
		for _, repair := range n.Repairs {
			if !slices.Contains(finding.Repairs, repair) {
				finding.Repairs = append(finding.Repairs, repair)
			}
		}
	}
	return finding
}
