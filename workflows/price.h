// What requests cost on a machine that is paid by the hour.
#pragma once

namespace grapnel::workflows {

// In the price's currency, on a machine that is kept busy. Infinite where nothing is answered.
inline double CostOfMillion(double price_per_hour, double requests_per_second) {
  constexpr double kSecondsPerHour = 3600;
  return price_per_hour / kSecondsPerHour / requests_per_second * 1e6;
}

}  // namespace grapnel::workflows
