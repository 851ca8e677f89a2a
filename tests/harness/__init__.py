"""What scenarios share. tests/README.md is the guide, and fixtures.py has the fixtures."""
from .agents import Agent, Device
from .build import AGENT, BUILD, RRUN, SANITIZED, SOURCE, program
from .controller import Rrun, read_events
from .files import write
from .processes import Process, Result, descendants, find_processes, is_alive, wait_until
from .terminal import Terminal

__all__ = ["AGENT", "BUILD", "RRUN", "SANITIZED", "SOURCE", "Agent", "Device", "Process", "Result",
           "Rrun", "Terminal", "descendants", "find_processes", "is_alive", "program",
           "read_events", "wait_until", "write"]
