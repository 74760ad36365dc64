// Package junit writes the test report that CI servers read.
package junit

import (
	"encoding/xml"
	"io"
)

// Suite holds the cases of one run.
type Suite struct {
	Name  string
	Cases []Case
}

// Case is one check. It has passed unless it has a Failure or is Skipped.
type Case struct {
	Class   string   `xml:"classname,attr"`
	Name    string   `xml:"name,attr"`
	Failure *Message `xml:"failure"`
	Skipped *Message `xml:"skipped"`
	Output  string   `xml:"system-out,omitempty"`
}

// Message says why a case failed or was skipped, in one line and in detail.
type Message struct {
	Summary string `xml:"message,attr"`
	Details string `xml:",chardata"`
}

// Write writes the suite as a whole document.
func (s Suite) Write(w io.Writer) error {
	var document struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   struct {
			Name     string `xml:"name,attr"`
			Tests    int    `xml:"tests,attr"`
			Failures int    `xml:"failures,attr"`
			Errors   int    `xml:"errors,attr"`
			Skipped  int    `xml:"skipped,attr"`
			Cases    []Case `xml:"testcase"`
		} `xml:"testsuite"`
	}
	document.Suite.Name, document.Suite.Tests, document.Suite.Cases = s.Name, len(s.Cases), s.Cases
	for _, c := range s.Cases {
		if c.Failure != nil {
			document.Suite.Failures++
		} else if c.Skipped != nil {
			document.Suite.Skipped++
		}
	}
	text, err := xml.MarshalIndent(document, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	}
	return err
}
