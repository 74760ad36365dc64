// Package doctorview writes the doctor's report in each of its formats.
package doctorview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"hydra/cmd/hydra/internal/columns"
	"hydra/cmd/hydra/internal/screen"
	"hydra/gpudirect/doctor"
)

type page struct {
	strings.Builder
	all, colour bool
	width       int
}

// Text returns the report for a terminal. It shows failures and warnings in full, and the rest in a few lines
// unless all is set. A width of 0 is no limit.
func Text(report *doctor.Report, all, colour bool, width int) string {
	p := &page{all: all, colour: colour, width: width}
	p.wrapped("", report.Summary)
	role := "Role: " + string(report.Role)
	if report.RoleReason != "" {
		role += ", since " + report.RoleReason + " (see --role)"
	}
	p.wrapped("", role+".")
	p.server(report)
	p.pairs(report.Pairs)
	var unknown, passed []doctor.Finding
	for _, finding := range report.Findings {
		switch {
		case all || finding.Status == doctor.Fail || finding.Status == doctor.Warn:
			p.finding(finding)
		case finding.Status == doctor.Unknown:
			unknown = append(unknown, finding)
		default:
			passed = append(passed, finding)
		}
	}
	p.WriteString("\n")
	p.unknowns(unknown)
	// A check that passed on only some devices is not listed as passed.
	passed = slices.DeleteFunc(passed, func(pass doctor.Finding) bool {
		return slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Code == pass.Code && f.Status != doctor.Pass })
	})
	if len(passed) > 0 {
		p.wrapped(p.label(doctor.Pass), codes(passed))
	}
	totals := fmt.Sprintf("%d fail, %d warn, %d unknown, %d pass.",
		report.Count(doctor.Fail), report.Count(doctor.Warn), report.Count(doctor.Unknown), report.Count(doctor.Pass))
	if !all {
		totals += " --all shows everything."
	}
	if len(report.Repairs()) > 0 {
		totals += " --fix can apply some of the fixes."
	}
	p.wrapped("", totals)
	return p.String()
}

// server names the machine's model and BIOS version, as far as they are known.
func (p *page) server(report *doctor.Report) {
	var known []string
	if report.ServerModel != "" {
		known = append(known, report.ServerModel)
	}
	if report.BIOSVersion != "" {
		known = append(known, "BIOS "+report.BIOSVersion)
	}
	if len(known) > 0 {
		p.wrapped("", "Server: "+strings.Join(known, ", ")+".")
	}
}

var (
	styles = map[doctor.Status]ansi.Style{
		doctor.Fail:    ansi.Style{}.Bold().ForegroundColor(ansi.Red),
		doctor.Warn:    ansi.Style{}.Bold().ForegroundColor(ansi.Yellow),
		doctor.Unknown: ansi.Style{}.Faint(),
		doctor.Pass:    ansi.Style{}.ForegroundColor(ansi.Green),
	}
	reset = ansi.Style{}.Reset().String()
)

// label returns the word for a status, in colour if the page has it.
func (p *page) label(status doctor.Status) string {
	word := strings.ToUpper(string(status))
	if !p.colour {
		return word
	}
	return styles[status].String() + word + reset
}

// wrapped writes a label and prose, wrapped to the page's width. It is not for commands, which must stay on
// one line to be pasted.
func (p *page) wrapped(label, text string) {
	length, width := len(label), screen.ProseWidth(p.width)
	if p.colour && label != "" {
		length = len("UNKNOWN")
	}
	p.WriteString(label)
	for _, word := range strings.Fields(text) {
		switch {
		case length+1+len(word) > width && label != "":
			p.WriteString("\n  ")
			length = 2
		case length+1+len(word) > width:
			p.WriteString("\n")
			length = 0
		case length > 0:
			p.WriteString(" ")
		}
		p.WriteString(word)
		length += 1 + len(word)
	}
	p.WriteString("\n")
}

func (p *page) pairs(pairs []doctor.Pair) {
	if len(pairs) == 0 {
		return
	}
	var rows [][]string
	last := ""
	for _, pair := range pairs {
		if !pair.Best && !p.all {
			continue
		}
		reason := pair.Reason
		if reason == last && reason != "" {
			reason = "the same"
		}
		last = pair.Reason
		rows = append(rows, []string{pair.GPU, pair.NIC, cmp.Or(string(pair.Path), "?"), string(pair.Verdict), reason})
	}
	p.WriteString("\n" + columns.Fit([]string{"GPU", "NIC", "PATH", "VERDICT", ""}, rows, p.width))
}

func (p *page) finding(f doctor.Finding) {
	summary := f.Code + ": " + f.Summary
	if f.Reboot {
		summary += " (the fix needs a reboot)"
	}
	p.WriteString("\n")
	p.wrapped(p.label(f.Status), summary)
	if f.Subject != "host" && !strings.Contains(f.Evidence, strings.Split(f.Subject, ", ")[0]) {
		p.wrapped("  on:", strings.Join(p.first(6, strings.Split(f.Subject, ", ")), ", "))
	}
	for _, line := range p.first(3, strings.FieldsFunc(f.Evidence, func(r rune) bool { return r == '\n' })) {
		p.WriteString("  " + line + "\n")
	}
	if f.Fix != "" {
		p.WriteString("  fix:\n    " + strings.ReplaceAll(f.Fix, "\n", "\n    ") + "\n")
	}
}

// first returns the first count items and a line that counts the rest, unless the page shows all.
func (p *page) first(count int, items []string) []string {
	if p.all || len(items) <= count+1 {
		return items
	}
	return append(items[:count], fmt.Sprintf("and %d more", len(items)-count))
}

// unknowns writes one line for each reason, with the codes of the findings that are unknown for it.
func (p *page) unknowns(findings []doctor.Finding) {
	reason := func(f doctor.Finding) string { return strings.Split(f.Evidence, "\n")[0] }
	for len(findings) > 0 {
		first := reason(findings[0])
		alike := slices.DeleteFunc(slices.Clone(findings), func(f doctor.Finding) bool { return reason(f) != first })
		p.wrapped(p.label(doctor.Unknown), codes(alike)+": "+first)
		findings = slices.DeleteFunc(findings, func(f doctor.Finding) bool { return reason(f) == first })
	}
}

func codes(findings []doctor.Finding) string {
	var list []string
	for _, finding := range findings {
		list = append(list, finding.Code)
	}
	return strings.Join(slices.Compact(list), ", ")
}
