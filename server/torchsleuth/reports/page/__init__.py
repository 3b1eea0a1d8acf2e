"""The parts of the HTML report, which `reports.html` puts together."""
