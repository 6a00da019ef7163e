"""The read-only status page. Everything here runs on the web server's threads, and changes nothing."""
