/** Drives the packaged extension in real VS Code. The parts share one window, in this order. */
import "./setUp";
import "./commands";
import "./mainJob";
import "./walkthrough";
import "./fixes";
import "./report";
import "./recording";
import "./rehearsal";
import "./autograd";
import "./sources";
import "./hostileText";
import "./agent";
import "./serverLog";
