"""Runs three daemons under load and seeded faults, and checks that they keep their promises."""
