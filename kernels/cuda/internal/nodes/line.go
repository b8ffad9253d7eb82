// Package nodes brings the hosts of a group together over TCP, and tells each when another has gone.
//
// No tensor passes here. Node 0 has a connection to each of the others, on which
// the messages are lines of JSON: a greeting, the group's id in answer, and a parting.
// Nothing is authenticated, as nothing is in NCCL.
package nodes

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"sync"
	"time"
)

// A Parting is the news that a node has gone.
type Parting struct {
	Node    int
	Failure string // what became of it; empty if it finished in order
	Steps   int64  // that it took part in, if so
}

// Err returns the failure, which names the node, or nil.
func (p Parting) Err() error {
	if p.Failure == "" {
		return nil
	}
	return fmt.Errorf("node %d %s", p.Node, p.Failure)
}

type message struct {
	Greeting *greeting `json:"tacho_node,omitzero"`
	ID       []byte    `json:"id,omitzero"`
	Parting  *Parting  `json:"parting,omitzero"`
}

// A host that loses power or its network closes nothing. The system's probes notice, however busy the process is.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 4}

type peer struct {
	net.Conn
	in       *json.Decoder
	followed chan struct{} // closed when there is no more to read
}

func newPeer(c net.Conn) *peer {
	return &peer{c, json.NewDecoder(io.LimitReader(c, 1<<20)), make(chan struct{})}
}

func (p *peer) receive() (m message, err error) {
	err = p.in.Decode(&m)
	return m, err
}

// send never waits, since all that is ever sent fits the socket's buffer. A failure shows in receive.
func (p *peer) send(m message) { _ = json.NewEncoder(p).Encode(m) }

// A Line is a node's connections to the others. It is safe for concurrent use.
type Line struct {
	Config
	partings chan Parting
	listener net.Listener // on node 0

	mu    sync.Mutex
	peers map[int]*peer // by node; nil for one that has gone
	left  bool
}

// Partings has one for each other node that goes. Once node 0 has gone, there are no more.
func (l *Line) Partings() <-chan Parting { return l.partings }

// Leave gives the other nodes this one's parting, unless it has left already.
func (l *Line) Leave(steps int64, failure error) {
	l.mu.Lock()
	peers, left := maps.Clone(l.peers), l.left
	l.left = true
	l.mu.Unlock()
	if left {
		return
	}
	parting := Parting{Node: l.Node, Steps: steps}
	if failure != nil {
		parting.Failure = fmt.Sprintf("failed: %.2000s", failure)
	}
	for node, p := range peers {
		if p == nil {
			continue
		}
		p.send(message{Parting: &parting})
		if node == 0 && failure == nil { // lest this node's next greeting overtake its parting
			_ = p.SetReadDeadline(time.Now().Add(greetingTime))
			<-p.followed
		}
		_ = p.Close()
	}
	if l.listener != nil {
		_ = l.listener.Close()
	}
}

// follow reads partings from a node, until its own.
func (l *Line) follow(node int, p *peer) {
	defer close(p.followed)
	for {
		m, _ := p.receive()
		if m.Parting == nil {
			m.Parting = &Parting{Node: node, Failure: fmt.Sprintf("(%v) has died or cannot be reached", p.RemoteAddr())}
		}
		if l.announce(*m.Parting); m.Parting.Node == node {
			_ = p.Close()
			return
		}
	}
}

// announce passes a parting on: to this node's user, and from node 0 to the other nodes.
func (l *Line) announce(parting Parting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.left {
		return
	}
	l.peers[parting.Node] = nil
	for node, p := range l.peers {
		if node != 0 && p != nil {
			p.send(message{Parting: &parting})
		}
	}
	offer(l.partings, parting)
}

// offer sends without waiting. The channels have room for all that anyone will read.
func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}
