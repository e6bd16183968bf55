package grapnel

// #include <grapnel.h>
import "C"

import (
	"context"
	"encoding/json"
	"fmt"
	"unsafe"
)

// SessionOptions says where a session runs, and how. Nil options are the defaults.
type SessionOptions struct {
	// Target is empty for this process, or "grpc://HOST:PORT".
	Target string
	// Config is a serialized ConfigProto.
	Config []byte
	// AllowFileReads lets a step in this process read files other than the loaded model's own.
	AllowFileReads bool
}

// Session is a graph and its state.
type Session struct {
	handle *handle
}

// Device is somewhere that a session can run nodes.
type Device struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	MemoryBytes int64  `json:"memory_bytes"`
	Description string `json:"description"`
}

func (a *arguments) sessionOptions(options *SessionOptions) *C.grapnel_session_options {
	if options == nil {
		return nil
	}
	var made *C.grapnel_session_options
	a.note(check(C.grapnel_session_options_new(&made)))
	a.onFree(func() { C.grapnel_session_options_free(made) })
	a.note(check(C.grapnel_session_options_set_target(made, a.text(options.Target))))
	C.grapnel_session_options_allow_file_reads(made, C.bool(options.AllowFileReads))
	config, size := unsafe.Pointer(first(options.Config)), C.size_t(len(options.Config))
	if err := check(C.grapnel_session_options_set_config(made, config, size)); err != nil {
		a.note(fmt.Errorf("invalid SessionOptions.Config: %w", err))
	}
	return made
}

// NewSession restores the graph's checkpoint, if it has one. A nil graph is an empty one.
func NewSession(graph *Graph, options *SessionOptions) (*Session, error) {
	var a arguments
	defer a.free()
	made := a.sessionOptions(options)
	if a.err != nil {
		return nil, a.err
	}
	var session *C.grapnel_session
	err := graph.use(func(g *C.grapnel_graph) error { return check(C.grapnel_session_new(g, made, nil, &session)) })
	if err != nil {
		return nil, err
	}
	return &Session{newHandle(unsafe.Pointer(session), func(p unsafe.Pointer) {
		C.grapnel_session_free((*C.grapnel_session)(p))
	})}, nil
}

func (s *Session) use(work func(*C.grapnel_session) error) error {
	return s.handle.use("session", func(p unsafe.Pointer) error { return work((*C.grapnel_session)(p)) })
}

// Run computes one tensor for each fetch, until the context ends. A fetch that is "^name", or a
// node without outputs, is only run, and gets nil.
func (s *Session) Run(ctx context.Context, feeds map[string]*Tensor, fetches []string) ([]*Tensor, error) {
	var a arguments
	defer a.free()
	var feedNames, fetchNames []*C.char
	var feedValues []*C.grapnel_tensor
	for _, name := range sortedKeys(feeds) { // The session compiles a step for each order of names.
		text, tensor := a.feed(name, feeds[name])
		feedNames, feedValues = append(feedNames, text), append(feedValues, tensor)
	}
	for _, name := range fetches {
		fetchNames = append(fetchNames, a.text(name))
	}
	outputs := make([]*C.grapnel_tensor, len(fetches))
	err := s.use(func(session *C.grapnel_session) error {
		return a.call(ctx, func(cancellation *C.grapnel_cancellation) *C.grapnel_status {
			return C.grapnel_session_run(session, first(feedNames), first(feedValues), C.size_t(len(feeds)),
				first(fetchNames), C.size_t(len(fetches)), cancellation, first(outputs))
		})
	})
	if err != nil {
		return nil, err
	}
	tensors := make([]*Tensor, len(outputs))
	for i, output := range outputs {
		tensors[i] = takeTensor(output)
	}
	return tensors, nil
}

// Extend adds the nodes and functions of a serialized GraphDef.
func (s *Session) Extend(graphDef []byte) error {
	data := unsafe.Pointer(first(graphDef))
	return s.use(func(session *C.grapnel_session) error {
		return check(C.grapnel_session_extend(session, data, C.size_t(len(graphDef))))
	})
}

// ListDevices gives the devices of the session's target.
func (s *Session) ListDevices() ([]Device, error) {
	var devices []Device
	err := s.use(func(session *C.grapnel_session) error {
		var list *C.grapnel_buffer
		if err := check(C.grapnel_session_list_devices(session, &list)); err != nil {
			return err
		}
		return json.Unmarshal(takeBytes(list), &devices)
	})
	return devices, err
}

// Close cancels the running steps, waits for them and frees the session. Closing again does nothing.
func (s *Session) Close() error {
	var closing error
	err := s.use(func(session *C.grapnel_session) error {
		closing = check(C.grapnel_session_close(session))
		return nil
	})
	if err == nil {
		s.handle.close()
	}
	return closing
}
